/*
 * Finds the server name at the start of a TCP stream: in a TLS ClientHello, or
 * in the Host of an HTTP/1 request. It takes a byte at a time, so it does not
 * matter where records or segments are cut. Whatever a server might read
 * differently than this does is refused.
 */
#pragma once

#include "maps.h"

#define TLS_HANDSHAKE 0x16
#define TLS_MAJOR_VERSION 3
#define TLS_MAX_RECORD 16384
#define CLIENT_HELLO 1
#define VERSION_AND_RANDOM 34
#define SERVER_NAME_EXTENSION 0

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
	HOST_END,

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
	/* TLS: what is left of the record, of the hello, of a field to pass over, and of the name. */
	__u32 record_left;
	__u32 hello_left;
	__u32 skip;
	__u32 name_left;
	/* TLS: likewise for a record's header. */
	__u32 header_count;
	__u32 header_value;
	bool has_name;
	bool after_cr;
	/* Holds a pointer for a moment; see can_change(). */
	__u64 scratch;
};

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
	r->has_name = r->name_length;
	expect(r, r->has_name, next);
}

static __always_inline void skip_to(struct reader *r, __u32 length, enum part next)
{
	r->skip = length;
	expect(r, length <= r->hello_left, next);
}

/* The hello may end only between extensions, and only once it has given a name. */
static __always_inline void check_end_of_hello(struct reader *r)
{
	if (r->part > HELLO_LENGTH && r->part <= NAME && !r->hello_left)
		expect(r, r->has_name && r->part == EXTENSION_TYPE && !r->count, FINISHED);
}

static __always_inline __u32 width_of(enum part part)
{
	if (part == HELLO_LENGTH)
		return 3;
	if (part == HELLO_TYPE || part == SESSION_LENGTH || part == COMPRESSION_LENGTH ||
	    part == NAME_TYPE || part == NAME)
		return 1;
	return 2;
}

static __always_inline void read_hello(struct reader *r, __u8 byte)
{
	__u32 value = r->value = r->value << 8 | byte;

	r->hello_left--;
	if (++r->count < width_of(r->part))
		return;
	switch (r->part) {
	case HELLO_TYPE:
		return expect(r, value == CLIENT_HELLO, HELLO_LENGTH);
	case HELLO_LENGTH:
		r->hello_left = value;
		return skip_to(r, VERSION_AND_RANDOM, SESSION_LENGTH);
	case SESSION_LENGTH:
		return skip_to(r, value, CIPHERS_LENGTH);
	case CIPHERS_LENGTH:
		return skip_to(r, value, COMPRESSION_LENGTH);
	case COMPRESSION_LENGTH:
		return skip_to(r, value, EXTENSIONS_LENGTH);
	case EXTENSIONS_LENGTH:
		return expect(r, value == r->hello_left, EXTENSION_TYPE);
	case EXTENSION_TYPE:
		if (value != SERVER_NAME_EXTENSION)
			return begin(r, OTHER_LENGTH);
		return expect(r, !r->has_name, SERVER_NAME_LENGTH);
	case OTHER_LENGTH:
		return skip_to(r, value, EXTENSION_TYPE);
	/* The list must hold one name and nothing else, so each length is the rest of the last. */
	case SERVER_NAME_LENGTH:
		r->name_left = value - 5;
		return expect(r, value > 5 && value <= r->hello_left, NAME_LIST_LENGTH);
	case NAME_LIST_LENGTH:
		return expect(r, value == r->name_left + 3, NAME_TYPE);
	case NAME_TYPE:
		return expect(r, !value, NAME_LENGTH);
	case NAME_LENGTH:
		return expect(r, value == r->name_left, NAME);
	default:
		add_to_name(r, byte);
		if (r->part == NAME && !--r->name_left)
			end_name(r, EXTENSION_TYPE);
	}
}

static __always_inline void read_record_header(struct reader *r, __u8 byte)
{
	__u32 at = r->header_count++;

	r->header_value = (r->header_value << 8 | byte) & 0xffff;
	if ((at == 0 && byte != TLS_HANDSHAKE) || (at == 1 && byte != TLS_MAJOR_VERSION))
		return begin(r, r->part == MAYBE_TLS ? OTHER_PROTOCOL : UNREADABLE);
	if (at == 1 && r->part == MAYBE_TLS)
		begin(r, HELLO_TYPE);
	if (at < 4)
		return;
	r->header_count = 0;
	r->record_left = r->header_value;
	if (!r->record_left || r->record_left > TLS_MAX_RECORD)
		r->part = UNREADABLE;
}

/* The last four bytes of this part. */
#define SPELLS(r, a, b, c, d) ((r)->value == ((a) << 24 | (b) << 16 | (c) << 8 | (d)))

static __always_inline void read_line_end(struct reader *r)
{
	if (r->part == FIELD_NAME && !r->count)
		return expect(r, r->has_name, FINISHED);
	if (r->part == HOST)
		return end_name(r, FIELD_NAME);
	/* A request line without a version is HTTP/0.9, which has no Host. */
	expect(r, r->part == LINE_END || r->part == FIELD_VALUE || r->part >= HOST_PORT, FIELD_NAME);
}

static __always_inline void read_http(struct reader *r, __u8 byte)
{
	bool is_blank = byte == ' ' || byte == '\t', after_cr = r->after_cr;

	r->after_cr = byte == '\r';
	if (byte == '\n')
		return read_line_end(r);
	if (after_cr || !byte)
		return begin(r, UNREADABLE);
	if (byte == '\r')
		return;
	if (r->part == FIELD_NAME && byte == ':') {
		if (r->count == 4 && SPELLS(r, 'h', 'o', 's', 't'))
			return expect(r, !r->has_name, HOST_START);
		return expect(r, r->count, FIELD_VALUE);
	}
	r->value = r->value << 8 | lower(byte);
	r->count++;
	switch (r->part) {
	case METHOD:
		if (byte == ' ')
			return expect(r, r->count > 1, PATH_START);
		break;
	/* A URL here, or CONNECT's host, would count for more than Host. */
	case PATH_START:
		return expect(r, byte == '/' || byte == '*', PATH);
	case PATH:
		if (byte == ' ')
			return begin(r, HTTP_VERSION);
		if (byte > ' ')
			return;
		break;
	case HTTP_VERSION:
		if (r->count == 4 && !SPELLS(r, 'h', 't', 't', 'p'))
			return begin(r, UNREADABLE);
		if (r->count == 8)
			return expect(r, SPELLS(r, '/', '1', '.', '0') || SPELLS(r, '/', '1', '.', '1'), LINE_END);
		break;
	/* A blank in a field's name is a folded line, or a Host that only some servers see. */
	case FIELD_NAME:
		break;
	case FIELD_VALUE:
		return;
	case HOST_START:
		if (is_blank)
			return;
		begin(r, HOST);
		return add_to_name(r, byte);
	case HOST:
		if (byte == ':' || is_blank)
			return end_name(r, is_blank ? HOST_END : HOST_PORT);
		return add_to_name(r, byte);
	case HOST_PORT:
		return expect(r, is_blank || (byte >= '0' && byte <= '9'), is_blank ? HOST_END : HOST_PORT);
	case HOST_END:
		return expect(r, is_blank, HOST_END);
	default:
		return begin(r, UNREADABLE);
	}
	if (!is_visible(byte))
		begin(r, UNREADABLE);
}

/*
 * Takes the next byte, or passes over as many of the `available` as do not
 * matter, and says how many. Not static, so that the verifier checks it once.
 */
__noinline __u32 read_next(struct reader *r, __u32 byte, __u32 available)
{
	__u32 taken = 1;

	if (!r)
		return taken;
	if (r->part >= METHOD) {
		read_http(r, byte);
		return taken;
	}
	if (!r->record_left) {
		read_record_header(r, byte);
		return taken;
	}
	if (r->skip) {
		taken = r->skip < r->record_left ? r->skip : r->record_left;
		taken = taken < available ? taken : available;
		r->skip -= taken;
		r->hello_left -= taken;
	} else {
		read_hello(r, byte);
	}
	r->record_left -= taken;
	check_end_of_hello(r);
	return taken;
}
