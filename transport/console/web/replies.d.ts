// The replies of the console's calls, as far as the page reads them. They are the
// messages of proto/ferry/v1, written by encode.go. This file is not served.
declare namespace Ferry {
  interface NodeStatus {
    member: { id: string; name: string; address: string; peerAddress: string; version: string };
    role: 'ROLE_DOWN' | 'ROLE_LEADER' | 'ROLE_FOLLOWER' | 'ROLE_LEARNER';
    appliedIndex: number; diskFree: number; clockSkewMs: number; trouble: string;
  }

  interface Fault { code: string; message: string }

  interface FilterUse { tags: string; sql: string; waiting: number; absentMs: number }

  interface Progress { topic: string; group: string; backlog: number; inFlight: number; oldestAgeMs: number; finished: number; filters: FilterUse[]; fault?: Fault }

  interface Holder { group: string; messages: number; overdue: number }

  interface Topic {
    name: string; createdMs: number; firstOffset: number; nextOffset: number; bytes: number;
    timersPending: number; timersPaused: boolean; timersHeld: boolean; timerBytes: number; liteTopics: number; readers: Progress[];
    gaps: number; holder?: Holder; partlyHidden: boolean;
    config: { type: string; retentionMs: number; maxBytes: number; keepUnacked: boolean; queues?: number };
  }

  interface BroadcastClient { clientId: string; user: string; connectedMs: number; silentMs: number; topics: Progress[] }

  interface ClassicConsumer {
    clientId: string; kind: string; address: string; language: string; locks: number;
    subscriptions: { topic: string; tags: string; sql: string }[];
  }

  interface ClassicRoster { consumers: ClassicConsumer[]; count: number; conflicts: { message: string; clientIds: string[] }[] }

  interface Group {
    name: string; createdMs: number; backlog: number; inFlight: number; oldestAgeMs: number; deadLetters: number; finished: number;
    topics: Progress[]; clientIds: string[]; partlyHidden: boolean; fault?: Fault;
    broadcastClientCount: number; broadcastClients: BroadcastClient[]; classic?: ClassicRoster;
    config: {
      maxAttempts: number; backoffMs: number[]; maxHoldMs?: number; startLatest: boolean; fifo: boolean; liteParent?: string; exclusive: boolean;
      broadcast?: boolean; broadcastTimeoutMs?: number; orderBatch?: number;
    };
  }

  /** The start of a body: text, or else bytes. Bytes and whole are in base64. */
  interface Body { size: number; text?: string; bytes?: string; cut: boolean; inflated: boolean; whole?: string }

  interface Message {
    id: string; body: Body; tag: string; keys: string[]; properties: Record<string, string>;
    messageGroup: string; liteTopic: string; priority?: number; dueMs?: number; bornHost: string; gzip: boolean; flag: number;
  }

  interface Delivery {
    message: Message; topic: string; offset: number; storedMs: number; visibleMs: number;
    origin?: { topic: string; attempts: number; clientId: string };
  }

  interface Fate { group: string; clientId: string; state: string; attempt: number; holder: string; nextVisibleMs?: number; blockedBy: string }

  interface Found {
    delivery: Delivery; fates: Fate[]; topicOffset?: number; redrivenTo: string; handle: string; twin: number;
    state: 'MESSAGE_STATE_VISIBLE' | 'MESSAGE_STATE_SCHEDULED' | 'MESSAGE_STATE_HALF';
  }

  interface FindRequest { messageId?: string; key?: string; topic?: string; page?: string }

  interface Timer { messageId: string; handle: string; dueMs: number; keys: string[]; tag: string; storedMs: number }

  interface LiteTopic { name: string; group: string; owner: string; subscribers: number; backlog: number; firstOffset: number; nextOffset: number }

  interface Transaction { transactionId: string; messageId: string; topic: string; state: string; checks: number; storedMs: number; producer: string; producerGroup: string }

  interface Outcome { taken: string[]; stranded: string[]; nextPage: string }

  interface Replies {
    Session: { secured: boolean; user: string };
    SignIn: { token: string };
    SignOut: object;
    ClusterStatus: { leader: string; nodes: NodeStatus[]; clusterId: string; term: number };
    ListTopics: { topics: Topic[] };
    DescribeTopic: Topic;
    ListGroups: { groups: Group[] };
    DescribeGroup: Group;
    ListTimers: { timers: Timer[]; nextPage: string };
    ListDeadLetters: { deliveries: Delivery[] };
    ListLiteTopics: { liteTopics: LiteTopic[]; nextPage: string };
    ListTransactions: { transactions: Transaction[]; nextPage: string };
    FindMessages: { found: Found[]; nextPage: string };
    CancelTimers: { results: { fault?: Fault; count: number }[] };
    RescheduleTimer: Timer;
    PauseTimers: Topic;
    RedriveDeadLetters: Outcome;
    PurgeDeadLetters: Outcome;
    SkipMessage: object;
    EndTransaction: Transaction;
  }
}
