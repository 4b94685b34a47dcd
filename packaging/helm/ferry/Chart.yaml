apiVersion: v2
name: ferry
description: A Raft-replicated message broker that RocketMQ's clients use unchanged
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [message-broker, rocketmq, raft]
