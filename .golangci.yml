version: "2"

run:
  tests: true
  build-tags: [fulldisk, memory, upgrade]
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
    #   internal/cli, then internal/nodetest (for tests), internal/server, transport/console
    #   transport/*                    (not each other)
    #   internal/broker
    #   cluster
    #   fsm
    #   timer, lite, fsm/queue, fsm/txn    (not each other)
    #   commitlog
    #   every other package, a leaf
    #
    # Each rule names a package and, after "!", the folders that may import it.
    # So a new package is a leaf until it is listed. Tests may import upward.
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
        nodetest:
          files:
            - $all
            - "!$test"
            - "!${base-path}/internal/nodetest/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/nodetest
              desc: only tests import it
        node:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/server$
              desc: it is in a higher row
            - pkg: github.com/ferrymq/ferry/transport/console
              desc: it is in a higher row
        transport:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport/console}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/transport/
              desc: only assembly imports a transport; inject an interface
        broker:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport/console,transport,internal/broker}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/internal/broker
              desc: it is in a higher row
        cluster:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport/console,transport,internal/broker,cluster}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/cluster
              desc: it is in a higher row
        fsm:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport/console,transport,internal/broker,cluster,fsm}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/fsm
              desc: it is in a higher row
        stores:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport/console,transport,internal/broker,cluster,fsm}/**"
          deny:
            - pkg: github.com/ferrymq/ferry/timer
              desc: only fsm and the rows above it import a store
            - pkg: github.com/ferrymq/ferry/lite
              desc: only fsm and the rows above it import a store
            - pkg: github.com/ferrymq/ferry/fsm/txn
              desc: only fsm and the rows above it import a store
            - pkg: github.com/ferrymq/ferry/fsm/queue
              desc: only fsm and the rows above it import a store
        commitlog:
          files:
            - $all
            - "!$test"
            - "!${base-path}/{cmd,internal/cli,internal/nodetest,internal/server,transport/console,transport,internal/broker,cluster,fsm,timer,lite,fsm/queue,fsm/txn,commitlog}/**"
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
            - "!${base-path}/cluster/**"
          deny:
            - pkg: github.com/hashicorp/raft
              desc: cluster wraps Raft
