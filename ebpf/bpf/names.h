/*
 * One address can serve many sites. A connection that only a name rule allows
 * must ask the server for a name that is allowed, and that resolved to it.
 */
#pragma once

#include "judge.h"
#include "read_http.h"
#include "read_tls.h"

#define SKBFL_SHARED_FRAG 2

/* Whole names, each with the ports that it opens on an address. */
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 29);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, struct name_prefix);
	__type(value, struct grant);
} names SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, int);
	__type(value, struct reader);
} readers SEC(".maps");

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct sk_buff {
	unsigned int end;
	unsigned char *head;
};
struct skb_shared_info {
	__u8 flags;
};
#pragma clang attribute pop

/* The verdict on a TCP connection whose server name has not been checked and will not be. */
static __always_inline __u32 judge_unnamed(const struct stamp *stamp, const struct endpoint *to,
					   enum flow_age age)
{
	__u32 listed, unchecked;

	if (is_loopback(&to->address))
		return judge(stamp, to, age);
	listed = find_grant(stamp->sandbox, GRANT_LISTED, to, age);
	if (listed == FOREVER)
		return listed;
	unchecked = find_grant(stamp->sandbox, GRANT_UNCHECKED, to, age);
	return listed > unchecked ? listed : unchecked;
}

/* The reader costs an allocation, so it is made only once there is something to read. */
static __always_inline bool await_name(void *sk, struct stamp *stamp)
{
	/* The socket may have had another connection. */
	if (bpf_sk_storage_get(&readers, sk, NULL, 0) && bpf_sk_storage_delete(&readers, sk))
		return false;
	stamp->first_sequence = 0;
	stamp->flags |= STAMP_BY_NAME | STAMP_READING;
	return true;
}

static __always_inline enum part first_part(__u16 port)
{
	return port == HTTP_PORT ? METHOD : port == HTTPS_PORT ? HELLO_TYPE : MAYBE_TLS;
}

static __always_inline struct reader *new_reader(struct bpf_sock *sk, const struct stamp *stamp)
{
	struct reader *r = bpf_sk_storage_get(&readers, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (!r)
		return NULL;
	r->prefix.bits = 8 * sizeof(r->prefix.key);
	__builtin_memcpy(r->prefix.key.sandbox, &stamp->sandbox, sizeof(stamp->sandbox));
	r->prefix.key.address = stamp->peers[0].to.address;
	r->part = first_part(stamp->peers[0].to.port);
	r->next = stamp->first_sequence;
	return r;
}

static __always_inline __u32 judge_name(const struct reader *r, __u16 port)
{
	return find_span(bpf_map_lookup_elem(&names, &r->prefix), port, OPEN_FLOW);
}

/* The verdict on an open connection, after a change of policy or a deadline. */
static __always_inline __u32 judge_open(struct bpf_sock *sk, const struct stamp *stamp,
					const struct endpoint *to)
{
	__u32 deadline = judge_unnamed(stamp, to, OPEN_FLOW);
	struct reader *r;

	if (deadline != DENIED || !(stamp->flags & STAMP_BY_NAME))
		return deadline;
	r = bpf_sk_storage_get(&readers, sk, NULL, 0);
	if (r && r->has_name)
		return judge_name(r, to->port);
	return find_grant(stamp->sandbox, GRANT_LEARNED, to, OPEN_FLOW);
}

/*
 * Whether the sender still has the packet's pages, as after splice or a
 * zero-copy send, and so could change a name that has been read. The context
 * is the kernel's sk_buff; stored and loaded again, it is an ordinary number.
 */
static __always_inline bool can_change(struct __sk_buff *context, struct stamp *stamp)
{
	volatile __u64 *scratch = &stamp->scratch;
	struct skb_shared_info *shared;
	struct sk_buff *skb;

	*scratch = (__u64)context;
	skb = (void *)*scratch;
	*scratch = 0;
	shared = (void *)(BPF_CORE_READ(skb, head) + BPF_CORE_READ(skb, end));
	return BPF_CORE_READ(shared, flags) & SKBFL_SHARED_FRAG;
}

/*
 * Takes the next byte, or passes over as many of the `available` as do not
 * matter, and says how many. Not static, so that the verifier checks it once.
 */
__noinline __u32 read_next(struct reader *r, __u32 byte, __u32 available)
{
	if (!r)
		return 1;
	return r->part >= METHOD ? read_http(r, byte, available) : read_tls(r, byte, available);
}

struct reading {
	struct __sk_buff *skb;
	struct reader *reader;
	__u32 length;
	/* The offset in the packet of the byte with sequence number 0, in wrapping arithmetic. */
	__u32 origin;
	__u32 port;
};

/* The position is kept in the map, where the verifier does not follow it from round to round. */
static long read_step(__u32 round __attribute__((unused)), struct reading *reading)
{
	struct reader *r = reading->reader;
	__u32 offset = reading->origin + r->next;
	__u8 byte;

	if (offset >= reading->length || r->part >= FINISHED)
		return 1;
	if (bpf_skb_load_bytes(reading->skb, offset, &byte, sizeof(byte)))
		return 1;
	r->next += read_next(r, byte, reading->length - offset);
	if (!r->is_name_new)
		return 0;
	/* One segment can hold several requests. */
	r->is_name_new = false;
	return judge_name(r, reading->port) == DENIED;
}

/* A TCP segment: where its data begins in the packet, and that byte's sequence number. */
struct segment {
	__u32 offset;
	__u32 sequence;
	bool syn;
	/* Its bytes cannot be read, or the server would not take them in order. */
	bool opaque;
};

/* Whether a segment has bytes that are neither read already nor part of a request's body. */
static __always_inline bool needs_reading(const struct reader *r, const struct segment *segment,
					  __u32 length)
{
	__s32 unread = segment->sequence + (length - segment->offset) - r->next;

	return segment->offset < length && unread > 0 && !(is_in_body(r) && (__u32)unread <= r->body_left);
}

/* Whether a connection's first byte shows that it has no server name, on a port that need not have one. */
static __always_inline bool opens_other_protocol(struct __sk_buff *skb, struct stamp *stamp,
						 const struct segment *segment)
{
	__u8 byte;

	return first_part(stamp->peers[0].to.port) == MAYBE_TLS && !segment->opaque &&
	       segment->sequence == stamp->first_sequence && !can_change(skb, stamp) &&
	       !bpf_skb_load_bytes(skb, segment->offset, &byte, sizeof(byte)) && byte != TLS_HANDSHAKE;
}

enum name_verdict { NAME_PASSES, NAME_EARLY, NAME_DENIED };

/* Reads what is new in a segment. What is sent again was read the first time. */
static __always_inline enum name_verdict read_segment(struct __sk_buff *skb, struct reader *r,
						      struct stamp *stamp,
						      const struct segment *segment)
{
	struct peer *peer = &stamp->peers[0];
	struct reading reading = { skb, r, skb->len, segment->offset - segment->sequence, peer->to.port };

	if (segment->opaque && !segment->syn)
		r->part = UNREADABLE;
	else if (segment->offset >= reading.length)
		return NAME_PASSES;
	else if ((__s32)(segment->sequence - r->next) > 0)
		return NAME_EARLY;
	else if (segment->opaque || (needs_reading(r, segment, reading.length) && can_change(skb, stamp)))
		r->part = UNREADABLE;
	else
		bpf_loop(reading.length, read_step, &reading, 0);

	/* At once, since some proxies route by the name before the rest has come. */
	if (r->has_name && (peer->deadline = judge_name(r, reading.port)) == DENIED)
		return NAME_DENIED;
	if (r->part < FINISHED && reading.origin + r->next < reading.length)
		r->part = UNREADABLE;
	if (r->part == UNREADABLE)
		return NAME_DENIED;
	if (r->part >= FINISHED)
		stamp->flags &= ~STAMP_READING;
	return NAME_PASSES;
}
