/* The verdict on a destination. Only grants are stored: the daemon has subtracted the deny rules. */
#pragma once

#include "report.h"
#include "stamp.h"

#define HTTP_PORT 80
#define HTTPS_PORT 443

/* A verdict is the second at which the flow must stop. */
#define DENIED 0
#define FOREVER 0xffffffffU

enum flow_age { NEW_FLOW, OPEN_FLOW };

enum listener { NOBODY, OURS, OUR_RESOLVER, THE_HOSTS, A_SIBLINGS, A_SIBLINGS_RESOLVER };

static __always_inline bool audits(const struct sandbox *sandbox)
{
	return sandbox->flags & SANDBOX_AUDIT;
}

static __always_inline bool in_force(__u32 deadline)
{
	return deadline == FOREVER || now() < deadline;
}

/*
 * Not static, so that the verifier checks the loop once and not at each call.
 * An open flow outlives its grant's expiry, but not its rule's deadline.
 */
__noinline __u32 find_span(const struct grant *grant, __u32 port, __u32 age)
{
	if (!grant)
		return DENIED;
	for (int i = 0; i < MAX_SPANS && grant->spans[i].last; i++) {
		const struct span *span = &grant->spans[i];

		if (span->first <= port && port <= span->last)
			return in_force(age == OPEN_FLOW ? span->deadline : span->expires) ?
				       span->deadline :
				       DENIED;
	}
	return DENIED;
}

__noinline __u32 find_grant(__u64 sandbox, __u32 kind, const struct endpoint *to, __u32 age)
{
	struct grant_prefix prefix = { .bits = 8 * sizeof(prefix.key) };

	if (!to)
		return DENIED;
	__builtin_memcpy(prefix.key.sandbox, &sandbox, sizeof(sandbox));
	prefix.key.kind = kind;
	prefix.key.protocol = to->protocol;
	if (kind != GRANT_HOST && kind != GRANT_INSPECTED_PORTS) {
		prefix.key.ipv4 = is_ipv4(&to->address);
		prefix.key.address = to->address;
	}
	return find_span(bpf_map_lookup_elem(&grants, &prefix), to->port, age);
}

static __always_inline __u32 judge(const struct stamp *stamp, const struct endpoint *to,
				   enum flow_age age)
{
	__u32 learned, listed;

	if (is_loopback(&to->address))
		return is_localhost(&to->address) ? find_grant(stamp->sandbox, GRANT_HOST, to, age) :
						    DENIED;
	learned = find_grant(stamp->sandbox, GRANT_LEARNED, to, age);
	if (learned == FOREVER)
		return learned;
	listed = find_grant(stamp->sandbox, GRANT_LISTED, to, age);
	return listed > learned ? listed : learned;
}

/*
 * Whether one of the sandbox's own listeners could be at an address besides
 * loopback. If the map is stale, the egress hook sees the packet leave, and denies it.
 */
static __always_inline bool shares_address(const struct sandbox *sandbox, const struct endpoint *to)
{
	return sandbox->flags & SANDBOX_HOST_NETWORK &&
	       bpf_map_lookup_elem(&host_addresses, &to->address);
}

/* Whose socket would receive this. Only for a local destination: a wildcard listener matches any. */
static __always_inline enum listener find_listener(void *ctx, const struct stamp *stamp,
						   const struct endpoint *from,
						   const struct endpoint *to)
{
	struct bpf_sock_tuple tuple = {};
	enum listener listener = THE_HOSTS;
	struct stamp *theirs;
	struct bpf_sock *sk;
	__u32 size;

	if (is_ipv4(&to->address)) {
		size = sizeof(tuple.ipv4);
		tuple.ipv4.saddr = from->address.word[3];
		tuple.ipv4.daddr = to->address.word[3];
		tuple.ipv4.sport = bpf_htons(from->port);
		tuple.ipv4.dport = bpf_htons(to->port);
	} else {
		size = sizeof(tuple.ipv6);
		__builtin_memcpy(tuple.ipv6.saddr, &from->address, sizeof(from->address));
		__builtin_memcpy(tuple.ipv6.daddr, &to->address, sizeof(to->address));
		tuple.ipv6.sport = bpf_htons(from->port);
		tuple.ipv6.dport = bpf_htons(to->port);
	}
	if (to->protocol == IPPROTO_TCP)
		sk = bpf_sk_lookup_tcp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	else
		sk = bpf_sk_lookup_udp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	if (!sk)
		return NOBODY;
	theirs = bpf_sk_storage_get(&stamps, sk, NULL, 0);
	if (theirs && theirs->sandbox == stamp->sandbox)
		listener = theirs->flags & STAMP_RESOLVER ? OUR_RESOLVER : OURS;
	else if (theirs)
		listener = theirs->flags & STAMP_RESOLVER ? A_SIBLINGS_RESOLVER : A_SIBLINGS;
	bpf_sk_release(sk);
	return listener;
}

static __always_inline bool is_ours(enum listener listener)
{
	return listener == OURS || listener == OUR_RESOLVER;
}

static __always_inline void remember(struct peer *peer, const struct sandbox *sandbox,
				     const struct endpoint *to, __u32 deadline)
{
	peer->to = *to;
	peer->generation = sandbox->generation;
	peer->deadline = deadline;
}

static __always_inline bool still_allowed(const struct peer *peer, const struct sandbox *sandbox)
{
	return peer->generation == sandbox->generation && in_force(peer->deadline);
}

/* Not static, for the same reason as find_grant. MAX_PEERS if the socket does not know `to`. */
__noinline __u32 peer_slot(const struct stamp *stamp, const struct endpoint *to)
{
	__u32 slot = 0;

	if (!stamp || !to)
		return MAX_PEERS;
	while (slot < MAX_PEERS && !same_endpoint(&stamp->peers[slot].to, to))
		slot++;
	return slot;
}

static __always_inline struct peer *find_peer(struct stamp *stamp, const struct endpoint *to)
{
	__u64 slot = peer_slot(stamp, to);
	struct peer *peer = NULL;

	if (slot < MAX_PEERS) {
		/* The compiler may form the pointer before the check, so the index is bounded by itself. */
		asm volatile("" : "+r"(slot));
		peer = &stamp->peers[slot % MAX_PEERS];
	}
	/* Callers must test the pointer, not the slot: Linux 6.1 forgets the range of a spilled one. */
	asm volatile("" : "+r"(peer));
	return peer;
}

static __always_inline struct peer *oldest_peer(struct stamp *stamp)
{
	return &stamp->peers[stamp->next_peer++ % MAX_PEERS];
}
