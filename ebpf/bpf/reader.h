/*
 * The state of a search for server names in a TCP stream: in a TLS ClientHello,
 * or in the Host of each HTTP/1 request. It takes a byte at a time, so it does
 * not matter where records or segments are cut. Whatever a server might read
 * differently than this does is refused.
 */
#pragma once

#include "maps.h"

/* What the next byte is part of. */
enum part {
	/* On a port that need not speak TLS, until the first two bytes have told. */
	MAYBE_TLS,
	HELLO_TYPE,
	HELLO_LENGTH,
	SESSION_LENGTH,
	CIPHERS_LENGTH,
	COMPRESSION_LENGTH,
	EXTENSIONS_LENGTH,
	EXTENSION_TYPE,
	OTHER_LENGTH,
	SERVER_NAME_LENGTH,
	NAME_LIST_LENGTH,
	NAME_TYPE,
	NAME_LENGTH,
	NAME,

	METHOD,
	PATH_START,
	PATH,
	HTTP_VERSION,
	LINE_END,
	FIELD_NAME,
	FIELD_VALUE,
	HOST_START,
	HOST,
	HOST_PORT,
	/* Only blanks may follow a field's value. */
	VALUE_END,
	LENGTH_VALUE,
	CODING_VALUE,
	UPGRADE_VALUE,
	BODY,
	CHUNK_SIZE,
	CHUNK_DATA,
	CHUNK_END,
	LAST_CHUNK_END,
	NEXT_REQUEST,

	FINISHED,
	OTHER_PROTOCOL,
	UNREADABLE,
};

struct name_prefix {
	__u32 bits;
	struct name_key key;
};

struct reader {
	/* The name goes straight into the key by which it is looked up. */
	struct name_prefix prefix;
	__u32 name_length;
	/* The sequence number of the first byte not yet read. */
	__u32 next;
	__u32 part;
	/* The bytes read of this part, and their value. */
	__u32 count;
	__u32 value;
	union {
		struct {
			/* TLS: what is left of the record, the hello, a field to pass over, and the name. */
			__u32 record_left;
			__u32 hello_left;
			__u32 skip;
			__u32 name_left;
			/* The bytes read of a record's header, and their value. */
			__u32 header_count;
			__u32 header_value;
		};
		struct {
			/* HTTP: what is left of the body or the chunk. */
			__u64 body_left;
			/* What this request has had, and the known fields that this field's name is not. */
			__u32 seen;
			__u32 ruled_out;
		};
	};
	bool has_name;
	bool after_cr;
	/* The name has just ended, and has not been judged. */
	bool is_name_new;
	__u64 padding;
};

_Static_assert(sizeof(struct reader) == 320, "the pinned map `readers` has values of this size");

static __always_inline __u8 lower(__u8 byte)
{
	return byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte;
}

static __always_inline bool is_visible(__u8 byte)
{
	return byte > ' ' && byte < 0x7f;
}

static __always_inline void begin(struct reader *r, enum part part)
{
	r->part = part;
	r->count = r->value = 0;
}

static __always_inline void expect(struct reader *r, bool condition, enum part next)
{
	begin(r, condition ? next : UNREADABLE);
}

/* The last byte of the key stays zero, and no other can be. */
static __always_inline void add_to_name(struct reader *r, __u8 byte)
{
	__u64 length = r->name_length;

	asm volatile("" : "+r"(length));
	if (length >= MAX_NAME - 1 || !is_visible(byte)) {
		r->part = UNREADABLE;
		return;
	}
	r->prefix.key.name[length] = lower(byte);
	r->name_length = length + 1;
}

static __always_inline void end_name(struct reader *r, enum part next)
{
	__u64 last = r->name_length - 1;

	asm volatile("" : "+r"(last));
	if (last < MAX_NAME && r->prefix.key.name[last] == '.') {
		r->prefix.key.name[last] = 0;
		r->name_length--;
	}
	r->has_name = r->is_name_new = r->name_length;
	expect(r, r->has_name, next);
}
