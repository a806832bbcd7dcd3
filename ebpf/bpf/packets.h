/*
 * The hooks on packets, for what no system call shows: connected UDP, flows
 * that outlive their rule, server names, source routes, and whoever connects in.
 */
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include "datagrams.h"
#include "inbound.h"
#include "inspect.h"

#define DROP 0
#define PASS 1

struct packet {
	struct endpoint from;
	struct endpoint to;
	/* Where the TCP or UDP header begins. */
	__u32 transport;
	/* False if options or extension headers could take it elsewhere than `to`. */
	bool plain;
	/* The host's IPsec has wrapped it, so the headers are the tunnel's. */
	bool wrapped;
};

/* How TCP and UDP begin. */
struct ports {
	__be16 from;
	__be16 to;
};

/* The kernel has these headers in one piece, so they are read in place. */
static __always_inline bool parse(struct __sk_buff *skb, __u16 protocol, struct packet *packet)
{
	const void *start = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	struct ports ports;
	__u8 next;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		const struct iphdr *ip = start;

		if (start + sizeof(*ip) + sizeof(ports) > end)
			return false;
		packet->from.address = from_ipv4(ip->saddr);
		packet->to.address = from_ipv4(ip->daddr);
		packet->transport = ip->ihl * 4;
		next = packet->transport == sizeof(*ip) ? ip->protocol : IPPROTO_RAW;
		ports = *(const volatile struct ports *)(ip + 1);
	} else {
		const struct ipv6hdr *ip = start;

		if (start + sizeof(*ip) + sizeof(ports) > end)
			return false;
		packet->from.address = *(const struct address *)&ip->saddr;
		packet->to.address = *(const struct address *)&ip->daddr;
		packet->transport = sizeof(*ip);
		next = ip->nexthdr;
		ports = *(const volatile struct ports *)(ip + 1);
	}
	packet->wrapped = next != protocol && (next == IPPROTO_ESP || next == IPPROTO_UDP);
	packet->plain = next == protocol || packet->wrapped;
	packet->from.protocol = packet->to.protocol = protocol;
	if (packet->plain) {
		packet->from.port = bpf_ntohs(ports.from);
		packet->to.port = bpf_ntohs(ports.to);
	}
	return true;
}

/* Where the socket was connected to. The packet says where the host's NAT rules send it. */
static __always_inline struct endpoint destination_of(const volatile struct bpf_sock *sk)
{
	struct endpoint to = { .port = bpf_ntohs(sk->dst_port), .protocol = sk->protocol };
	/* Both are read first: a read in each branch becomes pointer arithmetic, which is refused. */
	__be32 ip4 = sk->dst_ip4;

	to.address = (struct address){ { sk->dst_ip6[0], sk->dst_ip6[1], sk->dst_ip6[2], sk->dst_ip6[3] } };
	if (sk->family == AF_INET)
		to.address = from_ipv4(ip4);
	return to;
}

/* Submits an event that asks the daemon to abort the packet's socket. */
static __always_inline void submit_abort(struct event *event, struct __sk_buff *skb,
					 const struct bpf_sock *sk, const struct packet *packet)
{
	event->cookie = bpf_get_socket_cookie(skb);
	event->family = sk->family;
	event->from = packet->from;
	bpf_ringbuf_submit(event, 0);
}

/* Drops the first SYN of a held connect, which is the hold. */
static __always_inline int park(struct __sk_buff *skb, const struct bpf_sock *sk,
				struct stamp *stamp, const struct packet *packet)
{
	struct event *event = NULL;

	if (!(stamp->flags & STAMP_PARKED))
		event = reserve_event(stamp, EVENT_PARKED, &packet->to, true);
	stamp->flags |= STAMP_PARKED;
	if (!event)
		return skb->ifindex == LOOPBACK_IFINDEX;
	submit_abort(event, skb, sk, packet);
	return DROP;
}

static __always_inline bool is_reset(struct __sk_buff *skb, const struct packet *packet)
{
	struct tcphdr tcp;

	return !packet->wrapped && !bpf_skb_load_bytes(skb, packet->transport, &tcp, sizeof(tcp)) && tcp.rst;
}

static __always_inline bool parse_segment(struct __sk_buff *skb, const struct packet *packet,
					  struct segment *segment)
{
	struct tcphdr tcp;

	if (bpf_skb_load_bytes(skb, packet->transport, &tcp, sizeof(tcp)))
		return false;
	/* With Fast Open the SYN has data too. An urgent byte is not part of the server's stream. */
	*segment = (struct segment){
		.offset = packet->transport + tcp.doff * 4,
		.sequence = bpf_ntohl(tcp.seq) + tcp.syn,
		.syn = tcp.syn && !packet->wrapped,
		.opaque = tcp.urg || packet->wrapped,
	};
	return true;
}

/* Whether a packet of a connection that is still being read can hold no new name. */
static __always_inline bool has_no_name(struct __sk_buff *skb, struct bpf_sock *sk,
					const struct packet *packet)
{
	struct reader *r = bpf_sk_storage_get(&readers, sk, NULL, 0);
	struct segment segment;

	return parse_segment(skb, packet, &segment) && !segment.opaque &&
	       (r ? !needs_reading(r, &segment, skb->len) : segment.offset >= skb->len);
}

/* For a connection that is allowed, unless its server name says otherwise. */
static __always_inline int check_name(struct __sk_buff *skb, struct bpf_sock *sk, struct stamp *stamp,
				      const struct packet *packet)
{
	struct reader *r = bpf_sk_storage_get(&readers, sk, NULL, 0);
	struct name_event *event;
	enum name_verdict verdict;
	struct segment segment;

	if (!parse_segment(skb, packet, &segment))
		return DROP;
	if (segment.syn && !(stamp->flags & STAMP_SEQUENCED)) {
		stamp->flags |= STAMP_SEQUENCED;
		stamp->first_sequence = segment.sequence;
		/* During an upgrade, an earlier version's connect hook may have made the reader. */
		if (r)
			r->next = segment.sequence;
	}
	if (!r) {
		if (segment.offset >= skb->len && !segment.opaque)
			return PASS;
		if (opens_other_protocol(skb, stamp, &segment)) {
			stamp->flags &= ~STAMP_READING;
			count_connection(stamp, NULL);
			return PASS;
		}
		r = new_reader(sk, stamp);
		if (!r)
			return DROP;
	}
	verdict = read_segment(skb, r, stamp, &segment);
	if (verdict == NAME_PASSES && r->has_name)
		count_connection(stamp, r);
	else if (verdict == NAME_PASSES && r->part >= FINISHED)
		count_connection(stamp, NULL);
	if (verdict != NAME_DENIED)
		return verdict == NAME_PASSES;
	stamp->flags |= STAMP_BLOCKED;
	event = (void *)reserve_denial(stamp, EVENT_NAME, &stamp->peers[0].to, true);
	if (!event)
		return DROP;
	bpf_probe_read_kernel(event->name, sizeof(event->name), r->prefix.key.name);
	if (r->part == UNREADABLE)
		event->name[0] = 0;
	submit_abort(&event->event, skb, sk, packet);
	return DROP;
}

/* A connection that has lost its inbound rule is aborted, or both ends would hang. */
static __always_inline int answer_call(struct __sk_buff *skb, struct bpf_sock *sk, struct stamp *stamp,
				       const struct packet *packet, const struct endpoint *caller)
{
	bool was_allowed = stamp->peers[0].deadline != DENIED && sk->state != BPF_TCP_LISTEN;
	struct event *event;

	if (may_answer(sk, stamp, caller))
		return PASS;
	event = was_allowed ? reserve_event(stamp, EVENT_PARKED, caller, true) : NULL;
	if (event)
		submit_abort(event, skb, sk, packet);
	return DROP;
}

static __always_inline int send_tcp(struct __sk_buff *skb, struct bpf_sock *sk,
				    struct stamp *stamp, const struct sandbox *sandbox,
				    const struct packet *packet)
{
	bool local = skb->ifindex == LOOPBACK_IFINDEX, syn = sk->state == BPF_TCP_SYN_SENT;
	struct endpoint to = destination_of(sk), anywhere = {};
	struct peer *peer = &stamp->peers[0];
	bool known = to.port && same_endpoint(&peer->to, &to);
	struct event *event;
	__u32 deadline;

	if (syn && !to.port && stamp->flags & STAMP_HELD)
		return park(skb, sk, stamp, packet);
	if (syn && local) {
		/* Asked again, since the port may have changed hands after the connect hook. */
		enum listener listener = find_listener(skb, stamp, &anywhere, &to);

		if (listener == OUR_RESOLVER)
			publish_sender(&askers, stamp, &packet->from);
		if (listener == OURS && stamp->flags & STAMP_DIVERTED)
			publish_diversion(stamp, &packet->from);
		if (is_loopback(&to.address)) {
			if (is_ours(listener) || listener == NOBODY)
				return PASS;
		} else if (is_ours(listener)) {
			/* Unless a NAT rule leads to another's. */
			if (same_endpoint(&packet->to, &to))
				return PASS;
		} else if (listener != THE_HOSTS && listener != NOBODY) {
			/* An address rule that covers the host's own address does not lead to a sibling. */
			goto deny;
		}
	}
	/* It was accepted, leads to the sandbox's own listener, or is older than the hooks and must end. */
	if (!known && !syn)
		return local || is_reset(skb, packet) || answer_call(skb, sk, stamp, packet, to.port ? &to : &packet->to);
	if (known && stamp->flags & STAMP_BLOCKED)
		return is_reset(skb, packet);
	if (!known || !still_allowed(peer, sandbox)) {
		deadline = known ? judge_open(sk, stamp, &to) : judge_unnamed(stamp, &to, NEW_FLOW);
		/* Its port may have come to be inspected since it was made. */
		if (deadline == DENIED || (known && !(stamp->flags & STAMP_BY_NAME) && needs_broker(stamp, sandbox, &to)))
			goto revoked;
		remember(peer, sandbox, &to, deadline);
	}
	if (stamp->flags & STAMP_READING)
		return check_name(skb, sk, stamp, packet);
	if (syn)
		count_connection(stamp, NULL);
	return PASS;
revoked:
	/* Without it the far end of a revoked connection would hang. */
	if (known && is_reset(skb, packet))
		return PASS;
deny:
	event = reserve_denial(stamp, EVENT_PACKET, &to, true);
	if (event)
		submit_abort(event, skb, sk, packet);
	return DROP;
}

static __always_inline int send_udp(struct __sk_buff *skb, const struct bpf_sock *sk,
				    struct stamp *stamp, const struct sandbox *sandbox,
				    const struct packet *packet)
{
	struct endpoint destination = packet->to, *to = &destination;
	struct peer *peer;

	if (skb->ifindex == LOOPBACK_IFINDEX) {
		enum listener listener = find_listener(skb, stamp, &packet->from, to);

		if (listener == OUR_RESOLVER)
			publish_sender(&askers, stamp, &packet->from);
		/* At the host's other addresses, the lookup misses a socket that is bound to an interface. */
		if ((is_ours(listener) || listener == NOBODY) &&
		    (is_loopback(&to->address) || !(sandbox->flags & SANDBOX_HOST_NETWORK)))
			return PASS;
		if (listener == A_SIBLINGS_RESOLVER ||
		    (listener == A_SIBLINGS && !is_loopback(&to->address))) {
			report(stamp, EVENT_PACKET, to, true);
			return DROP;
		}
	}
	peer = find_peer(stamp, to);
	/*
	 * The host's NAT may have changed the destination. If the hooks have allowed
	 * every one that this socket was given, theirs is the one that counts.
	 */
	if (!peer && !(stamp->flags & STAMP_UNJUDGED)) {
		destination = destination_of(sk);
		if (!destination.port)
			return PASS;
		peer = find_peer(stamp, to);
	}
	if (peer && still_allowed(peer, sandbox))
		return PASS;
	return admit_datagram(stamp, sandbox, to, peer);
}

static __always_inline struct bpf_sock *socket_of(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	return sk ? bpf_sk_fullsock(sk) : NULL;
}

SEC("cgroup_skb/egress")
int egress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = socket_of(skb);
	struct packet packet = {};
	struct sandbox *sandbox;
	struct stamp *stamp;

	if (!sk)
		return DROP;
	/* The kernel's own sockets, as for neighbour discovery, are in the cgroup that made the namespace. */
	if (sk->type == SOCK_RAW)
		return PASS;
	stamp = stamp_of_packet(skb, sk);
	if (!stamp || !parse(skb, sk->protocol, &packet))
		return DROP;
	sandbox = bpf_map_lookup_elem(&sandboxes, &stamp->sandbox);
	/* The kernel still sends what a finished process left in its sockets, and closes them. */
	if (!sandbox)
		return packet.plain && sk->protocol == IPPROTO_TCP && sk->state != BPF_TCP_SYN_SENT &&
		       (!(stamp->flags & STAMP_READING) || is_reset(skb, &packet) ||
			(!(stamp->flags & STAMP_BLOCKED) && has_no_name(skb, sk, &packet))) &&
		       (skb->ifindex == LOOPBACK_IFINDEX || in_force(stamp->peers[0].deadline));
	if (!packet.plain) {
		report(stamp, EVENT_SHAPE, &packet.to, true);
		return DROP;
	}
	if (sk->protocol == IPPROTO_TCP)
		return send_tcp(skb, sk, stamp, sandbox, &packet);
	return send_udp(skb, sk, stamp, sandbox, &packet);
}

/* A server that refuses a WebSocket goes on reading requests, so the hooks must too. */
static __always_inline void read_answer(struct __sk_buff *skb, struct bpf_sock *sk)
{
	struct reader *r = bpf_sk_storage_get(&readers, sk, NULL, 0);
	struct packet packet = {};
	struct segment segment;
	/* "HTTP", "/1.1" and " 101". */
	__be32 words[3];

	if (!r || r->part != NEXT_REQUEST || !(r->seen & SEEN_WEBSOCKET))
		return;
	if (parse(skb, IPPROTO_TCP, &packet) && parse_segment(skb, &packet, &segment) &&
	    !bpf_skb_load_bytes(skb, segment.offset, words, sizeof(words)) &&
	    words[0] == bpf_htonl(WORD('H', 'T', 'T', 'P')) && words[2] == bpf_htonl(WORD(' ', '1', '0', '1')))
		r->seen |= SEEN_SWITCH;
}

static __always_inline int receive_call(struct __sk_buff *skb, struct bpf_sock *sk)
{
	struct stamp *stamp = stamp_of_packet(skb, sk);
	struct packet packet = {};
	struct segment segment;

	if (!stamp || !parse(skb, IPPROTO_TCP, &packet) || !packet.plain || !parse_segment(skb, &packet, &segment))
		return DROP;
	return admit_caller(sk, stamp, &packet.from, segment.syn);
}

/* The host, and whoever an inbound rule lists, may reach a sandbox's listeners. */
SEC("cgroup_skb/ingress")
int ingress(struct __sk_buff *skb)
{
	bool local = skb->ifindex == LOOPBACK_IFINDEX;
	struct bpf_sock *sk = socket_of(skb);
	struct packet packet = {};
	struct sandbox *sandbox;
	struct stamp *stamp;
	struct peer *peer;

	if (!sk)
		return DROP;
	if (sk->protocol == IPPROTO_TCP) {
		if (sk->dst_port == bpf_htons(HTTP_PORT))
			read_answer(skb, sk);
		return local || sk->state != BPF_TCP_LISTEN || receive_call(skb, sk);
	}
	stamp = stamp_of_packet(skb, sk);
	if (!stamp || !parse(skb, IPPROTO_UDP, &packet) || !packet.plain)
		return DROP;
	sandbox = bpf_map_lookup_elem(&sandboxes, &stamp->sandbox);
	if (!sandbox)
		return DROP;
	peer = find_peer(stamp, &packet.from);
	if (peer && peer->generation == sandbox->generation)
		return PASS;
	if (!local)
		return judge(stamp, &packet.from, OPEN_FLOW) != DENIED;
	/* A service that a rule opened is remembered by the egress hook, with the rule's deadline. */
	if (is_loopback(&packet.from.address) && judge(stamp, &packet.from, OPEN_FLOW) == DENIED &&
	    find_listener(skb, stamp, &packet.to, &packet.from) == THE_HOSTS)
		remember(peer ?: oldest_peer(stamp), sandbox, &packet.from, FOREVER);
	return PASS;
}
