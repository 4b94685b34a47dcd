// The replies of the HTTP API, as far as the page reads them. /v1/openapi.json describes them whole.
// This file is not served.
declare namespace Ferry {
  /** RFC 3339, in UTC. */
  type Time = string;

  interface Node {
    id: string; name: string; address: string; version: string; role: 'down' | 'leader' | 'follower' | 'learner';
    applied_index: number; disk_free: number; clock_skew_ms: number; trouble: string; console: string;
  }

  interface ShardPlace {
    id: number; leader: string; replicas: string[]; goal: string[]; state: 'forming' | 'leaderless' | 'moving' | 'degraded' | 'ok'; settled: boolean; waiting_for?: string;
    members: { name: string; role: Node['role']; voter: boolean; trouble: string }[]; copied_bytes: number; copy_bytes: number;
  }

  interface ShardSize { messages: number; bytes: number }

  interface MissingShard { shard: number; error: string }

  interface Filter { type: 'tag' | 'sql'; expression: string }

  interface Progress { backlog: number; in_flight: number; oldest_age_ms: number; error?: string }

  interface TopicProgress extends Progress { topic: string; filters: (Filter & { waiting: number; unused_ms: number })[] }

  interface Holder { group: string; messages: number; overdue: number }

  interface Topic {
    name: string; type: string; created: Time; next_offset: number; messages: number; bytes: number;
    timers_pending: number; timers_paused: boolean; timers_held: boolean; timer_bytes: number; lite_topics: number; schedules: number;
    retention_ms: number; max_bytes: number; keep_unacked: boolean; lite_idle_ms: number; queues: number;
    readers?: (Progress & { group: string; finished: number })[]; holder?: Holder; partly_hidden?: boolean;
    shards?: number[]; parts?: { shard: number; next_offset: number; messages: number; bytes: number; timers_pending: number }[]; error?: string;
  }

  interface Group extends Progress {
    name: string; created: Time; dead_letters: number; dead_letters_hidden: boolean; lite_parent_hidden: boolean; finished: number; partly_hidden: boolean;
    max_attempts: number; backoff_ms: number[]; max_hold_ms: number; start: string; fifo: boolean; order_batch: number; lite_parent: string; exclusive: boolean; lite_quota: number;
    broadcast: boolean; broadcast_timeout_ms: number; broadcast_clients: number;
  }

  interface ClassicConsumer {
    client_id: string; kind: string; address: string; language: string; locks: number; subscriptions: (Filter & { topic: string })[];
  }

  interface GroupDetail extends Group {
    topics: TopicProgress[]; client_ids: string[]; clients_unheard: '' | 'new_leader' | 'busy'; places: { client_id: string; silent_ms: number; topics: TopicProgress[] }[];
    classic_consumers: ClassicConsumer[]; classic_consumers_omitted?: number; conflicts: { message: string; client_ids: string[] }[];
  }

  /** It has body or body_base64, unless it is hidden. */
  interface Body { body?: string; body_base64?: string; body_bytes?: number; body_cut?: boolean; gzip?: boolean; compressed?: boolean }

  interface Labels { tag: string; keys: string[]; properties: Record<string, string>; message_group?: string; lite_topic?: string; priority?: number | null }

  interface Message extends Body, Labels { message_id: string; topic: string; shard?: number; stored_at: Time }

  interface DeadLetter extends Message { offset: number; visible_at: Time; origin_topic: string; attempts: number; client_id?: string }

  interface Event { event: string; at: Time; attempt: number; consumer: string }

  interface Fate {
    group: string; client_id?: string; state: string; attempt: number; holder: string; next_visible: Time | null;
    blocked_by: string; blocked_by_keys?: string[]; blocked_by_offset?: number;
    topic: string; topic_offset: number | null; dead_letter_offset?: number; history: Event[]; history_omitted?: number;
  }

  /** A message, over all its copies. It has an origin_topic if only a dead letter is left. */
  interface Found extends Message {
    state: 'visible' | 'scheduled' | 'half' | 'cancelled' | 'rolled_back' | 'deleted'; offset: number | null; flag: number; born_host: string;
    sent_at: Time | null; due: Time | null; visible_at: Time | null; first_visible_at: Time | null; removal: string; removed_at: Time | null;
    groups: Fate[]; handle: string; transaction_id: string; origin_topic: string; partly_hidden?: boolean;
  }

  interface Timer { message_id: string; handle: string; due: Time; keys: string[]; tag: string }

  interface TimerCounts { count: number; buckets: { from: Time; to: Time; count: number }[]; first_due?: Time; last_due?: Time }

  interface Browsed extends Message { offset: number; visible_at: Time; due?: Time }

  interface Schedule extends Body, Labels {
    name: string; topic: string; cron?: string; zone?: string; every_ms?: number; paused: boolean; topic_paused: boolean;
    next: Time[]; last?: Time; overdue: number; fired: number; missed: number; triggered: number; created: Time; updated: Time; partly_hidden?: boolean;
  }

  interface LiteTopic { name: string; group: string; group_hidden: boolean; owner: string; subscribers: number; backlog: number; backlog_hidden: boolean; messages: number }

  interface Client {
    client_id: string; kind: string; group: string; topic: string; protocol: 'grpc' | 'remoting' | 'ferry' | 'http'; language: string; version: string;
    user: string; address: string; node: string; filter: string; silent_ms: number; held: number | null; held_at_least: boolean;
  }

  interface Transaction {
    transaction_id: string; message_id: string; topic: string; state: string; checks: number; stored_at: Time; producer: string; producer_group?: string;
  }

  interface Flow { in_rate: number; out_rate: number; growth: number }

  /** A leader of an older release gives no rates and no totals. */
  interface ListedTopic extends Topic { in_rate?: number }

  interface ListedGroup extends Group { recent?: Flow }

  interface TopicTotals { topics: number; messages: number; bytes: number; timers_pending: number; timer_bytes: number; lite_topics: number; in_rate: number }

  interface GroupTotals { groups: number; backlog: number; dead_letters: number; recent: Flow }

  interface Ordered extends More { ordered_at?: Time; missing_shards?: MissingShard[] }

  interface Concern { kind: string; severity: 'critical' | 'warning'; text: string; name?: string; others?: number }

  interface TopGroups { count: number; first: { name: string; backlog: number; oldest_age_ms: number; recent: Flow }[] }

  interface Figures {
    as_of: Time; partly_hidden: boolean; topics: TopicTotals; groups: GroupTotals; backlogs: TopGroups; behind: TopGroups; growing: TopGroups;
    holders: { first: { name: string; holder: Holder & { bytes: number } }[] }; missing_shards?: MissingShard[];
  }

  interface More { next_page: string }

  interface Swept extends More { taken_ids: string[]; stranded_ids: string[] }

  interface Replies {
    'get-session': { secured: boolean; user: string };
    'sign-in': { token: string };
    'sign-out': object;
    'get-cluster': { leader: string; nodes: Node[]; cluster_id: string; term: number; waiting_for?: string; shards?: ShardPlace[]; draining?: string[] };
    'list-shards': { shards: (ShardPlace & ShardSize)[]; replicas: number; rate: number };
    'add-shard': ShardPlace;
    'move-shard': object;
    'rebalance-shards': { done: boolean; shards: ShardPlace[] };
    'get-overview': { well: boolean; attention: Concern[]; cluster: { nodes: Node[]; shards?: ShardPlace[] }; figures?: Figures };
    'get-history': { start?: Time; step_ms: number } & Record<'backlog' | 'in_rate' | 'out_rate', (number | null)[]>;
    'list-topics': Ordered & { topics: ListedTopic[]; totals?: TopicTotals };
    'get-topic': Topic;
    'create-topic': Topic;
    'update-topic': Topic;
    'delete-topic': object;
    'send': { message_id: string; duplicate: boolean };
    'create-group': Group;
    'update-group': Group;
    'delete-group': object;
    'reset-group': Progress;
    'forget': object;
    'list-groups': Ordered & { groups: ListedGroup[]; totals?: GroupTotals };
    'get-group': GroupDetail;
    'list-timers': More & { timers: Timer[] };
    'count-timers': TimerCounts;
    'list-messages': More & { messages: Browsed[]; previous_page: string };
    'cancel-timer': { repeat: boolean };
    'reschedule-timer': Timer;
    'pause-timers': object;
    'resume-timers': object;
    'list-schedules': More & { schedules: Schedule[] };
    'create-schedule': Schedule;
    'get-schedule': Schedule;
    'update-schedule': Schedule;
    'delete-schedule': object;
    'pause-schedule': object;
    'resume-schedule': object;
    'trigger-schedule': { message_id: string };
    'list-dead-letters': More & { dead_letters: DeadLetter[] };
    'count-dead-letters': More & { count: number; end_offset: number; end_offsets?: string };
    'export-dead-letters': More & { messages: object[] };
    'redrive-dead-letters': Swept;
    'purge-dead-letters': Swept;
    'list-lite-topics': More & { lite_topics: LiteTopic[] };
    'list-transactions': More & { transactions: Transaction[]; partly_hidden: boolean };
    'list-clients': More & { clients: Client[]; unanswered_nodes: string[]; full_nodes: string[]; partly_hidden: boolean };
    'commit': { repeat: boolean };
    'rollback': { repeat: boolean };
    'find-messages': More & { messages: Found[]; memory_ms: number };
    'skip-message': { repeat: boolean };
  }
}
