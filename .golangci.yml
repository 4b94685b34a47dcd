version: "2"

run:
  tests: true
  build-tags: [fulldisk, helm, memory, rocketmq, upgrade]
  allow-parallel-runners: true
  relative-path-mode: cfg

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/ferrymq/ferry

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - wastedassign

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming

    # A package imports only from the rows below its own:
    #
    #   cmd/node
    #   internal/cli, ferrytest
    #   internal/server                          (and internal/nodetest, for tests)
    #   transport/*                              (not each other)
    #   internal/broker, then its leader         internal/replicas
    #   cluster
    #   cluster/repair, cluster/backup
    #   cluster/replica                          fsm
    #   the rest of cluster/                     fsm/query, fsm/plan
    #                                            fsm/state
    #                                            fsm/compact, fsm/snapshot, fsm/statehash
    #                                            timer, lite, fsm/queue, fsm/txn, fsm/schedule, fsm/dedup (not each other)
    #   commitlog
    #   every other package, a leaf
    #
    # The two columns do not import each other. A rule with "!" folders lists the only ones
    # that may import a package, so a new package is a leaf until it is listed. Tests may import upward.
    depguard:
      rules:
        cli:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/cli$
              desc: only cmd/node imports the commands
            - pkg: github.com/ferrymq/ferry/internal/cli/
              desc: only cmd/node imports the commands
        test-helpers:
          files:
            - $all
            - "!$test"
            - "!${base-path}/transport/remoting/remotingtest/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/nodetest
              desc: only tests import it
            - pkg: github.com/ferrymq/ferry/transport/remoting/remotingtest
              desc: only tests import it
            - pkg: github.com/ferrymq/ferry/cluster/internal/testkit
              desc: only tests import it
        server:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,ferrytest,internal/cli,internal/nodetest,internal/server}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/server
              desc: it is in a higher row
        transport:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport/remoting}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/transport/
              desc: only the server imports a transport; inject an interface
        remoting:
          list-mode: lax
          files:
            - "${base-path}/transport/remoting/**"
            - "!$test"
          allow:
            - github.com/ferrymq/ferry/transport/remoting/
          deny:
            - pkg: github.com/ferrymq/ferry/transport/
              desc: only the server imports a transport; inject an interface
        broker:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport,internal/broker}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/broker
              desc: it is in a higher row
        cluster:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,ferrytest,internal/cli,internal/nodetest,internal/server,internal/replicas,transport,internal/broker,cluster}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/cluster
              desc: it is in a higher row
        replica:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cluster/repair,cluster/backup,cluster/replica}/**"
            - "!${base-path}/cluster/*.go"
          deny:
            - pkg: github.com/ferrymq/ferry/cluster/replica
              desc: only the host, repair and backup use the replica
        replica-knows-no-command:
          files:
            - "${base-path}/{cluster/replica,cluster/raftstore,cluster/clock,cluster/diskguard,cluster/discovery,cluster/forming,cluster/member,cluster/rpc}/**"
            - "!$test"
          deny:
            - pkg: github.com/ferrymq/ferry/fsm
              desc: commands and results are opaque below the host
            - pkg: github.com/ferrymq/ferry/timer
              desc: commands and results are opaque below the host
            - pkg: github.com/ferrymq/ferry/lite
              desc: commands and results are opaque below the host
            - pkg: github.com/ferrymq/ferry/internal/pb/statepb
              desc: commands and results are opaque below the host
            - pkg: github.com/ferrymq/ferry/cluster/internal/layout
              desc: commands and results are opaque below the host
        fsm:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,internal/broker,cluster,fsm,timer,lite}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/fsm
              desc: it is in a higher row
        state:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{fsm/query,fsm/plan}/**"
            - "!${base-path}/fsm/*.go"
          deny:
            - pkg: github.com/ferrymq/ferry/fsm/state$
              desc: only the handlers, query and plan see the whole state; pass a narrow view
        stores:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,internal/broker,fsm}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/timer
              desc: it is in a higher row
            - pkg: github.com/ferrymq/ferry/lite
              desc: it is in a higher row
        stores-stand-alone:
          files:
            - "${base-path}/{timer,lite,fsm/queue,fsm/txn,fsm/schedule,fsm/dedup,fsm/keyindex,fsm/kv,fsm/record}/**"
            - "!$test"
          deny:
            - pkg: github.com/ferrymq/ferry/timer
              desc: a store imports no other store
            - pkg: github.com/ferrymq/ferry/lite
              desc: a store imports no other store
            - pkg: github.com/ferrymq/ferry/fsm/queue
              desc: a store imports no other store
            - pkg: github.com/ferrymq/ferry/fsm/txn
              desc: a store imports no other store
            - pkg: github.com/ferrymq/ferry/fsm/schedule
              desc: a store imports no other store
            - pkg: github.com/ferrymq/ferry/fsm/dedup
              desc: a store imports no other store
        commitlog:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,cluster,fsm}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/commitlog
              desc: it is in a higher row
        rocketmq:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{transport/rocketmq,scripts/jepsen,scripts/bench}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/pb/rmqpb
              desc: protocol types stop at transport/rocketmq
        raft:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cluster/replica,cluster/raftstore}/**"
          deny:
            - pkg: github.com/hashicorp/raft
              desc: only the replica and its stores import Raft
        pebble:
          files:
            - $all
            - "!$test"
            - "!${base-path}/fsm/kv/**"
          deny:
            - pkg: github.com/cockroachdb/pebble
              desc: fsm/kv wraps Pebble
