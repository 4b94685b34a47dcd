# Example Prometheus alert rules, explained in docs/monitoring.md. They expect one
# job for each cluster, whose name starts with "ferry". Thresholds are starting points.
# Only a split cluster has the label shard, and the rules hold with or without it.
groups:
  - name: ferry-nodes
    rules:
      - alert: FerryNodeUnreachable
        expr: up{job=~"ferry.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape {{ $labels.instance }}.
      - alert: FerryMetricsHidden
        expr: max by (job) (ferry_metrics_hidden) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus may not read the backlogs and timers of {{ $labels.job }}, so their alerts cannot fire.
          action: Run `ferry user grant NAME monitor` for its user.
      - alert: FerryNoLeader
        expr: max by (job) (ferry_is_leader) == 0 or max by (job) (up{job=~"ferry.*"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Cluster {{ $labels.job }} has no leader, so it takes no calls.
          action: Run `ferry cluster status`, and start a majority of the voters.
      - alert: FerryShardNoLeader
        expr: |
          max by (job, shard) (ferry_shard_replicas or ferry_is_leader{shard="catalog"})
            unless max by (job, shard) (ferry_is_leader) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Raft group {{ $labels.shard }} of {{ $labels.job }} has no leader, so its calls fail.
          action: Run `ferry shard list`, and start a majority of its replicas.
      - alert: FerryReplicaNotReady
        expr: ferry_replica_ready{shard!="catalog"} == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The replica of shard {{ $labels.shard }} on {{ $labels.instance }} has not caught up.
          action: That is as it should be while `ferry shard list` shows it moving there. Otherwise the node's log says why.
      - alert: FerryMemberDown
        expr: min by (job, member) (ferry_member_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The leader of {{ $labels.job }} does not hear from {{ $labels.member }}.
          action: Start it, or replace it. Stop no other node meanwhile.
      - alert: FerryNodeNotReady
        expr: ferry_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} is not a caught-up member.
          action: Its /readyz says why.
      - alert: FerryMemberLagging
        expr: max by (job, member) (ferry_member_lag_entries and ferry_member_up == 1) > 5000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Member {{ $labels.member }} is {{ $value }} entries behind its leader.
      - alert: FerryLeaderChangesOften
        expr: max by (job) (increase(ferry_leader_changes_total[15m])) > 6
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.job }} keeps changing its leader.
          action: Look for a slow disk, a starved processor or a bad link.
      - alert: FerryClockWrong
        expr: max without (shard) (abs(ferry_clock_skew_seconds)) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} from the other voters'.
      - alert: FerryVersionsDiffer
        expr: count by (job) (count by (job, version) (ferry_build_info)) > 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: An upgrade of {{ $labels.job }} was left unfinished.

  - name: ferry-disks
    rules:
      - alert: FerrySendsRefused
        expr: max by (job, shard) (ferry_sends_refused) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Cluster {{ $labels.job }} refuses sends{{ with $labels.shard }} to shard {{ . }}{{ end }}, since no majority is below disk-watermark.
          action: A refused send names the group that holds the most. Run its consumers, grow the volumes, or lower a topic's --retention or --max-bytes.
      - alert: FerryDiskFilling
        expr: ferry_disk_used_ratio > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The volume of {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
      - alert: FerryDiskOutOfRoom
        expr: max without (shard) (ferry_disk_out_of_room) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} has no room for new entries, and is falling behind.
      - alert: FerryDiskSlow
        expr: histogram_quantile(0.99, rate(ferry_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One fsync in a hundred on {{ $labels.instance }} takes {{ $value | humanizeDuration }}.
      - alert: FerryNodeDamaged
        expr: ferry_damaged == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} has damaged files that it could not repair.
      - alert: FerryDamageFound
        expr: increase(ferry_damage_found_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} found damage. Its disk may be failing.
      - alert: FerryHistoryDiverged
        expr: increase(ferry_divergences_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} had applied entries that the cluster lacks, so acknowledged messages may be missing.
      - alert: FerryHistorySetAside
        expr: ferry_set_aside_histories > 0
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} keeps a history in set-aside/. Take from it what the cluster lacks, and delete it.

  # A follower that lags has old figures, so these ask the leader. Counts add up over shards.
  - name: ferry-messages
    rules:
      - alert: FerryGroupStuck
        expr: max by (job, group) (ferry_group_oldest_age_seconds and on (job, instance, shard) ferry_is_leader == 1) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A message has waited {{ $value | humanizeDuration }} for group {{ $labels.group }}.
          action: Run `ferry group describe {{ $labels.group }}`.
      - alert: FerryGroupBacklog
        expr: sum by (job, group) (max by (job, group, shard) (ferry_group_backlog and on (job, instance, shard) ferry_is_leader == 1)) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} has {{ $value | humanize }} messages to finish.
      - alert: FerryDeadLetters
        expr: sum by (job, group) (max by (job, group, shard) (ferry_group_dead_letters and on (job, instance, shard) ferry_is_leader == 1)) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} has {{ $value }} dead letters.
          action: Run `ferry dlq list {{ $labels.group }}`, and redrive or purge them.
      - alert: FerryMessagesExpiredUnread
        expr: max by (job) (increase(ferry_messages_expired_unread_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Retention on {{ $labels.job }} took messages that were not finished.
          action: The leader's log names the topic. Raise its --max-bytes or --lite-idle, or turn --keep-unacked back on.
      - alert: FerryGroupHoldsMessages
        expr: sum by (job, topic, group) (max by (job, topic, group, shard) (ferry_retention_held_messages and on (job, instance, shard) ferry_is_leader == 1)) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanize }} messages of {{ $labels.topic }} stay past their retention for group "{{ $labels.group }}".'
          action: Run its consumers, or `ferry group forget`. With no group named, they wait for the topic's first.
      - alert: FerryClassicConsumersConflict
        expr: max by (job, kind) (ferry_classic_conflicts and on (job, instance, shard) ferry_is_leader == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The classic consumers of {{ $value }} groups of {{ $labels.job }} are in conflict ({{ $labels.kind }}), so messages wait or come twice.
          action: The leader's log names each group, and `ferry group describe` says what to change.
      - alert: FerryDedupWindowShort
        expr: min by (job) ((ferry_dedup_held_seconds < ferry_dedup_window_seconds) and on (job, instance, shard) ferry_is_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.job }} knows a repeated send for only {{ $value | humanizeDuration }}, which is less than its dedup-window.
          action: Have senders give up sooner, and shorten dedup-window to match.
      - alert: FerryTimersOverdue
        expr: max by (job) (ferry_timers_overdue_seconds and on (job, instance, shard) ferry_is_leader == 1) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A timer on {{ $labels.job }} fell due {{ $value | humanizeDuration }} ago, and has not fired.
      - alert: FerrySchedulesOverdue
        expr: max by (job) (ferry_schedules_overdue_seconds and on (job, instance, shard) ferry_is_leader == 1) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A schedule's tick on {{ $labels.job }} fell due {{ $value | humanizeDuration }} ago, and has not fired.
          action: Ticks wait while the disks are full, and fall behind if schedules ask for more than the cluster can fire.
      - alert: FerryTimersPaused
        expr: max by (job) (ferry_topics_paused and on (job, instance, shard) ferry_is_leader == 1) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No timer or schedule fires in {{ $value }} topics of {{ $labels.job }}, which a restore or a recovery holds, or an operator has paused.
          action: After a restore, cancel what must not fire, and run `ferry timer resume --held`. `--all` resumes the paused ones too.
      - alert: FerryTransactionUndecided
        expr: max by (job) (ferry_transactions_oldest_seconds and on (job, instance, shard) ferry_is_leader == 1) > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A transaction on {{ $labels.job }} has been undecided for {{ $value | humanizeDuration }}.
          action: Run `ferry txn list`. With no checks, no producer that can answer is connected, so start one, or commit or roll back by hand.
      - alert: FerryTransactionsParked
        expr: sum by (job) (max by (job, shard) (ferry_transactions_parked and on (job, instance, shard) ferry_is_leader == 1)) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No producer has decided {{ $value }} transactions on {{ $labels.job }}.
          action: Run `ferry txn list`, and commit or roll back each.

  - name: ferry-calls
    rules:
      - alert: FerrySendsFailing
        expr: |
          sum by (job) (rate(ferry_calls_total{method=~"Send|SendMessage|send", code!="OK"}[5m]))
            / sum by (job) (rate(ferry_calls_total{method=~"Send|SendMessage|send"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Cluster {{ $labels.job }} fails {{ $value | humanizePercentage }} of its sends.
          action: The label `code` of ferry_calls_total says why.
      - alert: FerrySendsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(ferry_call_duration_seconds_bucket{method=~"Send|SendMessage|send"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One send in a hundred to {{ $labels.job }} takes {{ $value | humanizeDuration }}.
      - alert: FerryClientCannotWork
        # A series begins at its first case, which increase() does not see.
        expr: |
          sum by (job, language, version, problem) (
            increase(ferry_client_problems_total[15m]) > 0
              or (ferry_client_problems_total unless ferry_client_problems_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.language }} {{ $labels.version }} client of {{ $labels.job }} cannot work, with the problem "{{ $labels.problem }}".
          action: Search the nodes' logs for "a client cannot work", which gives its address and the reason.
      - alert: FerryCallersRefused
        expr: sum by (job, reason) (rate(ferry_auth_refusals_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.job }} keeps refusing callers, for the reason "{{ $labels.reason }}".
          action: The nodes' logs name some of them.
      - alert: FerryConnectionsRefused
        expr: increase(ferry_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} has reached --max-connections.
      - alert: FerryCertificateExpiring
        expr: ferry_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} runs out in {{ $value | humanizeDuration }}.
          action: Run `ferry cert renew`, and copy the files to the nodes.
