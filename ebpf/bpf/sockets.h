/* The hooks on system calls. They run as the caller, so they know who it is and choose its errno. */
#pragma once

#include <linux/in6.h>

#include "datagrams.h"
#include "inspect.h"

#define DNS_PORT 53

/* How long a denied connect waits at most, in the kernel's ticks. Set at load. */
volatile const __u32 hold_jiffies;

static __always_inline int fail(int error)
{
	bpf_set_retval(-error);
	return 0;
}

/* Later hooks go by the stamp: "current" is someone else once a socket changes hands. */
SEC("cgroup/sock_create")
int sock_create(struct bpf_sock *sk)
{
	struct endpoint nowhere = { .protocol = sk->protocol };
	__u64 sandbox = sandbox_of_caller();
	struct stamp *stamp;

	if (!sandbox)
		return fail(EPERM);
	/* Runtimes try Multipath TCP first and fall back to TCP: that is no denial. */
	if (sk->protocol == IPPROTO_MPTCP)
		return fail(EPROTONOSUPPORT);
	stamp = stamp_as(sk, sandbox, 0);
	if (!stamp)
		return fail(ENOBUFS);
	if ((sk->type == SOCK_STREAM && sk->protocol == IPPROTO_TCP) ||
	    (sk->type == SOCK_DGRAM && sk->protocol == IPPROTO_UDP))
		return 1;
	identify(&stamp->user);
	report(stamp, EVENT_SOCKET, &nowhere, true);
	return fail(EPERM);
}

SEC("cgroup/sock_release")
int sock_release(struct bpf_sock *sk)
{
	struct stamp *stamp = bpf_sk_storage_get(&stamps, sk, NULL, 0);

	if (stamp)
		count_if_unnamed(stamp);
	return 1;
}

static __always_inline bool joins_group(int level, int option)
{
	bool either = option == MCAST_JOIN_GROUP || option == MCAST_JOIN_SOURCE_GROUP;

	if (level == IPPROTO_IP)
		return either || option == IP_ADD_MEMBERSHIP || option == IP_ADD_SOURCE_MEMBERSHIP;
	return level == IPPROTO_IPV6 && (either || option == IPV6_ADD_MEMBERSHIP);
}

/* The kernel announces a group's address to the network, in a packet that neither wall sees. */
SEC("cgroup/setsockopt")
int set_option(struct bpf_sockopt *ctx)
{
	struct endpoint nowhere = {};
	struct stamp *stamp;

	/* Has the kernel use the caller's value, of which this hook gets a page at most. */
	ctx->optlen = 0;
	if (!joins_group(ctx->level, ctx->optname))
		return 1;
	stamp = bpf_sk_storage_get(&stamps, ctx->sk, NULL, 0);
	if (stamp) {
		identify(&stamp->user);
		report(stamp, EVENT_SOCKET, &nowhere, true);
	}
	return fail(EPERM);
}

/* `v6` is a constant in each program: the verifier refuses the other family's fields. */
static __always_inline struct endpoint get_endpoint(struct bpf_sock_addr *ctx, bool v6)
{
	struct endpoint endpoint = { .port = bpf_ntohs(ctx->user_port), .protocol = ctx->protocol };
	volatile __u32 *ip6 = ctx->user_ip6;

	endpoint.address = v6 ? (struct address){ { ip6[0], ip6[1], ip6[2], ip6[3] } } :
				from_ipv4(ctx->user_ip4);
	if (is_unspecified(&endpoint.address))
		endpoint.address = localhost(is_ipv4(&endpoint.address));
	return endpoint;
}

static __always_inline void set_endpoint(struct bpf_sock_addr *ctx, bool v6,
					 const struct endpoint *endpoint)
{
	volatile __u32 *ip6 = ctx->user_ip6;

	ctx->user_port = bpf_htons(endpoint->port);
	if (!v6) {
		ctx->user_ip4 = endpoint->address.word[3];
		return;
	}
	ip6[0] = endpoint->address.word[0];
	ip6[1] = endpoint->address.word[1];
	ip6[2] = endpoint->address.word[2];
	ip6[3] = endpoint->address.word[3];
}

static __always_inline __u16 resolver_port(const struct sandbox *sandbox, bool ipv4, __u16 protocol)
{
	const volatile __u16 *ports = sandbox->resolver_ports;

	if (ipv4)
		return protocol == IPPROTO_UDP ? ports[0] : ports[1];
	return protocol == IPPROTO_UDP ? ports[2] : ports[3];
}

/* Points a query at the sandbox's resolver, whichever server it names. False if there is none. */
static __always_inline bool steer(struct bpf_sock_addr *ctx, bool v6, struct stamp *stamp,
				  const struct sandbox *sandbox, struct endpoint *to)
{
	bool ipv4 = is_ipv4(&to->address);

	stamp->asked = *to;
	to->address = localhost(ipv4);
	to->port = resolver_port(sandbox, ipv4, to->protocol);
	set_endpoint(ctx, v6, to);
	return to->port;
}

/*
 * Keeps a denied caller waiting until the reason is in its stderr. The connect
 * goes to port 0 of loopback, where nothing can listen, and the egress hook
 * drops its first SYN. The daemon aborts it once the line is written; failing
 * that, the second SYN is refused after hold_jiffies.
 */
static __always_inline int hold(struct bpf_sock_addr *ctx, bool v6, struct stamp *stamp,
				const struct sandbox *sandbox, const struct endpoint *to)
{
	bool has_ipv6 = resolver_port(sandbox, false, IPPROTO_TCP);
	struct endpoint nowhere = { .address = localhost(is_ipv4(&to->address) || !has_ipv6) };

	/* Its SYN would never reach loopback. */
	if (ctx->sk->bound_dev_if)
		return fail(EPERM);
	stamp->flags |= STAMP_HELD;
	set_endpoint(ctx, v6, &nowhere);
	return 1;
}

SEC("sockops")
int bound_hold(struct bpf_sock_ops *ops)
{
	struct bpf_sock *sk;
	struct stamp *stamp;

	if (ops->op != BPF_SOCK_OPS_TIMEOUT_INIT)
		return 1;
	sk = ops->sk;
	stamp = sk ? bpf_sk_storage_get(&stamps, sk, NULL, 0) : NULL;
	if (stamp && stamp->flags & STAMP_HELD)
		ops->reply = hold_jiffies;
	return 1;
}

static __always_inline int divert(struct bpf_sock_addr *ctx, bool v6, struct stamp *stamp,
				  const struct sandbox *sandbox, const struct endpoint *to)
{
	struct endpoint anywhere = {}, broker = broker_for(stamp, to);
	__u32 deadline;

	if (audits(sandbox))
		report(stamp, EVENT_CONNECT, to, false);
	if (broker.port && find_listener(ctx, stamp, &anywhere, &broker) == OURS) {
		stamp->asked = *to;
		stamp->flags = STAMP_DIVERTED;
		set_endpoint(ctx, v6, &broker);
		return 1;
	}
	/* Without a broker, a name that needs none can still be reached at this address. */
	deadline = find_grant(stamp->sandbox, GRANT_LEARNED, to, NEW_FLOW);
	if (deadline == DENIED || !await_name(ctx->sk, stamp))
		return fail(ECONNREFUSED);
	remember(&stamp->peers[0], sandbox, to, deadline);
	return 1;
}

/* The broker's own connection would be the host's, and so reach any sandbox's listener. */
static __always_inline bool leads_to_sandbox(void *ctx, const struct stamp *stamp,
					     const struct sandbox *sandbox, const struct endpoint *to)
{
	struct endpoint anywhere = {};
	enum listener listener = NOBODY;

	if (shares_address(sandbox, to))
		listener = find_listener(ctx, stamp, &anywhere, to);
	return listener != NOBODY && listener != THE_HOSTS;
}

static __always_inline bool is_diverted_to(const struct stamp *stamp, const struct endpoint *to)
{
	return stamp->flags & STAMP_DIVERTED && is_localhost(&to->address) &&
	       to->port == broker_for(stamp, to).port;
}

static __always_inline int connect_tcp(struct bpf_sock_addr *ctx, bool v6, struct stamp *stamp,
				       const struct sandbox *sandbox, const struct endpoint *to)
{
	struct endpoint anywhere = {};
	enum listener listener = THE_HOSTS;
	__u32 deadline;

	/* During an upgrade the old and the new hook both run, and the first may have moved it. */
	if (stamp->flags == STAMP_HELD && !to->port && is_localhost(&to->address))
		return 1;
	if (is_diverted_to(stamp, to))
		return 1;
	stamp->flags = 0;
	stamp->peers[0] = (struct peer){};
	if (needs_broker(stamp, sandbox, to) && !leads_to_sandbox(ctx, stamp, sandbox, to))
		return divert(ctx, v6, stamp, sandbox, to);
	if (is_loopback(&to->address))
		listener = find_listener(ctx, stamp, &anywhere, to);
	if (is_ours(listener))
		return 1;
	if (listener == A_SIBLINGS_RESOLVER)
		return fail(ECONNREFUSED);
	deadline = judge_unnamed(stamp, to, NEW_FLOW);
	if (deadline == DENIED && !is_loopback(&to->address)) {
		deadline = find_grant(stamp->sandbox, GRANT_LEARNED, to, NEW_FLOW);
		if (deadline != DENIED && !await_name(ctx->sk, stamp))
			return fail(ENOBUFS);
	}
	if (deadline == DENIED) {
		if (shares_address(sandbox, to))
			listener = find_listener(ctx, stamp, &anywhere, to);
		if (listener == OURS)
			return 1;
		/* Not left to the kernel: a NAT rule could lead from that port to anywhere. */
		if (listener == NOBODY)
			return fail(ECONNREFUSED);
		if (!report(stamp, EVENT_CONNECT, to, true))
			return fail(EPERM);
		return hold(ctx, v6, stamp, sandbox, to);
	}
	if (audits(sandbox) && listener != NOBODY)
		report(stamp, EVENT_CONNECT, to, false);
	remember(&stamp->peers[0], sandbox, to, deadline);
	return 1;
}

static __always_inline int on_connect(struct bpf_sock_addr *ctx, bool v6)
{
	struct stamp *stamp = stamp_of_call(ctx);
	struct sandbox *sandbox = stamp ? bpf_map_lookup_elem(&sandboxes, &stamp->sandbox) : NULL;
	struct endpoint to = get_endpoint(ctx, v6);

	if (!stamp || !sandbox)
		return fail(EPERM);
	/* The socket may have had another connection. */
	count_if_unnamed(stamp);
	identify(&stamp->user);
	if (to.port == DNS_PORT && !steer(ctx, v6, stamp, sandbox, &to))
		return fail(ENETUNREACH);
	if (to.protocol == IPPROTO_TCP)
		return connect_tcp(ctx, v6, stamp, sandbox, &to);
	/* Resolvers connect UDP sockets only to rank addresses, so UDP is judged when it is sent. */
	if (is_loopback(&to.address)) {
		stamp->flags |= STAMP_UNJUDGED;
	} else if (judge(stamp, &to, NEW_FLOW) == DENIED) {
		stamp->flags |= STAMP_UNJUDGED;
		publish_sender(&diallers, stamp, &to);
	}
	return 1;
}

static __always_inline int on_sendmsg(struct bpf_sock_addr *ctx, bool v6)
{
	struct stamp *stamp = stamp_of_call(ctx);
	struct sandbox *sandbox = stamp ? bpf_map_lookup_elem(&sandboxes, &stamp->sandbox) : NULL;
	struct endpoint to = get_endpoint(ctx, v6);
	struct peer *peer;

	if (!stamp || !sandbox)
		return fail(EPERM);
	peer = find_peer(stamp, &to);
	if (to.port != DNS_PORT && !is_loopback(&to.address) && peer && still_allowed(peer, sandbox))
		return 1;
	identify(&stamp->user);
	if (to.port == DNS_PORT || is_loopback(&to.address))
		stamp->flags |= STAMP_UNJUDGED;
	if (to.port == DNS_PORT)
		return steer(ctx, v6, stamp, sandbox, &to) ? 1 : fail(ENETUNREACH);
	/* Who receives on loopback depends on the source, which only the egress hook knows. */
	if (is_loopback(&to.address))
		return 1;
	return admit_datagram(stamp, sandbox, &to, peer) ? 1 : fail(EPERM);
}

/* Clients discard an answer that does not come from the server they asked. */
static __always_inline int unsteer(struct bpf_sock_addr *ctx, bool v6)
{
	struct endpoint from = get_endpoint(ctx, v6);
	struct sandbox *sandbox;
	struct stamp *stamp;

	if (!is_localhost(&from.address))
		return 1;
	stamp = bpf_sk_storage_get(&stamps, ctx->sk, NULL, 0);
	if (!stamp || !stamp->asked.port)
		return 1;
	sandbox = bpf_map_lookup_elem(&sandboxes, &stamp->sandbox);
	if (stamp->flags & STAMP_DIVERTED ||
	    (sandbox && from.port == resolver_port(sandbox, is_ipv4(&from.address), from.protocol)))
		set_endpoint(ctx, v6, &stamp->asked);
	return 1;
}

static __always_inline bool is_taken(void *ctx, const struct stamp *stamp, const struct endpoint *at)
{
	struct endpoint anywhere = {};
	enum listener listener = find_listener(ctx, stamp, &anywhere, at);

	return listener != NOBODY && listener != OURS;
}

/* With SO_REUSEPORT, or SO_REUSEADDR on UDP, a sandbox could share a port and take its traffic. */
static __always_inline int on_bind(struct bpf_sock_addr *ctx, bool v6)
{
	struct stamp *stamp = stamp_of_call(ctx);
	struct endpoint at = get_endpoint(ctx, v6);

	if (!stamp)
		return fail(EPERM);
	if (!at.port)
		return 1;
	/* Its own queries would never arrive there, but the daemon's could. */
	if (at.port == DNS_PORT)
		return fail(EACCES);
	if (is_taken(ctx, stamp, &at))
		return fail(EADDRINUSE);
	return 1;
}

#define BOTH_FAMILIES(hook, handler)               \
	SEC("cgroup/" #hook "4")                   \
	int hook##4(struct bpf_sock_addr *ctx)     \
	{                                          \
		return handler(ctx, false);        \
	}                                          \
	SEC("cgroup/" #hook "6")                   \
	int hook##6(struct bpf_sock_addr *ctx)     \
	{                                          \
		return handler(ctx, true);         \
	}

BOTH_FAMILIES(connect, on_connect)
BOTH_FAMILIES(sendmsg, on_sendmsg)
BOTH_FAMILIES(recvmsg, unsteer)
BOTH_FAMILIES(getpeername, unsteer)
BOTH_FAMILIES(bind, on_bind)
