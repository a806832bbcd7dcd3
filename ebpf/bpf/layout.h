/* The keys and values of the maps. src/layout.rs documents each field. */
#pragma once

#include <linux/types.h>

#define LAYOUT_VERSION 1
#define MAX_SANDBOXES 4096
#define MAX_SPANS 16
#define MAX_PEERS 8
#define MAX_NAME 232
#define MAX_FLOW_KEYS 4096
#define MAX_CA_KEY 248

enum { SANDBOX_AUDIT = 1, SANDBOX_HOST_NETWORK = 2, SANDBOX_INSPECTS = 4 };
enum {
	GRANT_LISTED,
	GRANT_LEARNED,
	GRANT_HOST,
	GRANT_UNCHECKED,
	GRANT_INSPECTED,
	GRANT_INSPECTED_PORTS,
	GRANT_INBOUND,
};
enum {
	STAMP_RESOLVER = 1 << 0,
	/* The hooks alone use the rest. A denied connect that waits, and whose first SYN has been dropped: */
	STAMP_HELD = 1 << 1,
	STAMP_PARKED = 1 << 2,
	/* A UDP socket that has had a destination which only the egress hook can judge. */
	STAMP_UNJUDGED = 1 << 3,
	/* A connection that only a name allows; one whose name is still being read; whose SYN has been seen: */
	STAMP_BY_NAME = 1 << 4,
	STAMP_READING = 1 << 5,
	STAMP_SEQUENCED = 1 << 6,
	/* It gave a wrong name, so nothing more passes. */
	STAMP_BLOCKED = 1 << 7,
	/* Its connection is in `flows`. */
	STAMP_COUNTED = 1 << 8,
	/* Its connection leads to the broker, and not to `asked`. */
	STAMP_DIVERTED = 1 << 9,
};
enum { EVENT_CONNECT, EVENT_PACKET, EVENT_SOCKET, EVENT_SHAPE, EVENT_PARKED, EVENT_NAME, EVENT_INBOUND };

struct address {
	__be32 word[4];
};

struct endpoint {
	struct address address;
	__u16 port;
	__u16 protocol;
};

struct process {
	__u64 started;
	__u64 pid;
	char name[16];
};

struct sandbox {
	__u32 flags;
	__u32 generation;
	__u16 resolver_ports[4];
};

struct grant_key {
	__u32 sandbox[2];
	__u8 kind;
	__u8 protocol;
	__u16 ipv4;
	struct address address;
};

struct name_key {
	__u32 sandbox[2];
	struct address address;
	char name[MAX_NAME];
};

struct span {
	__u16 first;
	__u16 last;
	__u32 expires;
	__u32 deadline;
};

struct grant {
	struct span spans[MAX_SPANS];
};

struct peer {
	struct endpoint to;
	__u32 generation;
	__u32 deadline;
};

struct stamp {
	__u64 sandbox;
	struct process user;
	__u32 flags;
	__u32 next_peer;
	struct endpoint asked;
	__u32 padding;
	union {
		struct peer peers[MAX_PEERS];
		/* TCP has one peer, and the hooks alone use the room of the others. */
		struct {
			struct peer only_peer;
			/* The sequence number of the connection's first byte, once STAMP_SEQUENCED is set. */
			__u32 first_sequence;
			/* Holds a pointer for a moment; see can_change(). */
			__u64 scratch;
		};
	};
};

struct sender_key {
	__u64 sandbox;
	struct endpoint endpoint;
	__u32 padding;
};

struct sender {
	__u64 time;
	struct process process;
};

struct inspector {
	__u16 ports[2];
	__u32 ca_key_length;
	__u8 ca_key[MAX_CA_KEY];
};

struct diversion {
	struct sender sender;
	struct endpoint server;
	__u32 is_claimed;
};

struct budget {
	__u64 lost;
	__u32 second;
	__u32 spent;
	struct endpoint latest;
	__u32 inbound;
};

struct flow_key {
	__u32 sandbox[2];
	struct endpoint to;
	__u32 padding;
	char program[16];
	__u32 name_hash[2];
};

struct flow {
	__u64 count;
	__u64 first;
	__u64 last;
	char name[MAX_NAME];
};

struct flow_totals {
	__u64 flows;
	__u64 lost;
	__u64 seed;
	__u32 keys;
	__u32 is_partial;
};

struct event {
	__u64 sandbox;
	__u64 time;
	__u64 cookie;
	struct process process;
	struct endpoint to;
	struct endpoint from;
	__u8 kind;
	__u8 enforced;
	__u8 family;
	__u8 padding[5];
};

struct name_event {
	struct event event;
	char name[MAX_NAME];
};

#include "layout_checks.h"
