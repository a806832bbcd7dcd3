/* Finds the Host of each HTTP/1 request, for which it must find where each request ends. */
#pragma once

#include "reader.h"

#define MAX_LENGTH_DIGITS 15
#define MAX_FIELD_NAME 32
#define MAX_WORD 16

enum field { FIELD_HOST, FIELD_LENGTH, FIELD_CODING, FIELD_UPGRADE, KNOWN_FIELDS };

/* In `seen`, after one bit for each field. */
enum {
	SEEN_BARE_LF = 1 << KNOWN_FIELDS,
	SEEN_HTTP_1_0 = SEEN_BARE_LF << 1,
	SEEN_WEBSOCKET = SEEN_BARE_LF << 2,
	/* The server has answered that handshake with 101. */
	SEEN_SWITCH = SEEN_BARE_LF << 3,
};

static const char field_names[KNOWN_FIELDS][MAX_FIELD_NAME] = {
	[FIELD_HOST] = "host:",
	[FIELD_LENGTH] = "content-length:",
	[FIELD_CODING] = "transfer-encoding:",
	[FIELD_UPGRADE] = "upgrade:",
};
/* Volatile, or the compiler puts them in a section that its BTF does not describe. */
static volatile const char chunked[MAX_WORD] = "chunked", websocket[MAX_WORD] = "websocket";

#define WORD(a, b, c, d) ((a) << 24 | (b) << 16 | (c) << 8 | (d))
/* The last four bytes of this part. */
#define SPELLS(r, a, b, c, d) ((r)->value == WORD(a, b, c, d))

static __always_inline bool is_blank(__u8 byte)
{
	return byte == ' ' || byte == '\t';
}

static __always_inline bool has_seen(const struct reader *r, enum field field)
{
	return r->seen & 1 << field;
}

static __always_inline bool is_in_body(const struct reader *r)
{
	return r->part == BODY || r->part == CHUNK_DATA;
}

/* The first byte of a WebSocket's first frame. No request begins with one of these. */
static __always_inline bool begins_frame(__u8 byte)
{
	return byte == 0x01 || byte == 0x02 || byte == 0x81 || byte == 0x82 || byte == 0xc1 ||
	       byte == 0xc2 || (byte >= 0x88 && byte <= 0x8a);
}

static __always_inline void end_head(struct reader *r)
{
	bool is_chunked = has_seen(r, FIELD_CODING);
	/* Where a line ends without CR, servers disagree on which fields there are. */
	bool is_sound = has_seen(r, FIELD_HOST) && !(r->seen & SEEN_BARE_LF && (is_chunked || r->body_left));

	if (is_chunked)
		return expect(r, is_sound && !has_seen(r, FIELD_LENGTH) && !(r->seen & SEEN_HTTP_1_0), CHUNK_SIZE);
	expect(r, is_sound, r->body_left ? BODY : NEXT_REQUEST);
}

static __always_inline void read_line_end(struct reader *r, bool after_cr)
{
	if (!after_cr)
		r->seen |= SEEN_BARE_LF;
	switch (r->part) {
	case FIELD_NAME:
		return r->count ? begin(r, UNREADABLE) : end_head(r);
	case HOST:
		return end_name(r, FIELD_NAME);
	case LINE_END:
	case FIELD_VALUE:
	case UPGRADE_VALUE:
	case HOST_PORT:
	case VALUE_END:
		return begin(r, FIELD_NAME);
	case LENGTH_VALUE:
		return expect(r, r->count, FIELD_NAME);
	case CHUNK_SIZE:
		return expect(r, after_cr && r->count, r->body_left ? CHUNK_DATA : LAST_CHUNK_END);
	case CHUNK_END:
		return expect(r, after_cr, CHUNK_SIZE);
	case LAST_CHUNK_END:
		return expect(r, after_cr, NEXT_REQUEST);
	/* Some clients send an empty line after a body. */
	case NEXT_REQUEST:
		return;
	/* Such as a request line without a version, which is HTTP/0.9 and has no Host. */
	default:
		return begin(r, UNREADABLE);
	}
}

static __always_inline void begin_field(struct reader *r, enum field field, enum part value)
{
	expect(r, !has_seen(r, field), value);
	r->seen |= 1 << field;
}

/* A blank in a field's name is a folded line, or a field that only some servers see. */
static __always_inline void read_field_name(struct reader *r, __u8 byte)
{
	__u64 at = r->count++;
	char letter = lower(byte);

	if (!is_visible(byte) || (!at && byte == ':'))
		return begin(r, UNREADABLE);
	if (!at)
		r->ruled_out = 0;
	asm volatile("" : "+r"(at));
	/* Every known name has ended before the index wraps. */
	for (int field = 0; field < KNOWN_FIELDS; field++)
		r->ruled_out |= (field_names[field][at % MAX_FIELD_NAME] != letter) << field;
	if (byte != ':')
		return;
	if (!(r->ruled_out & 1 << FIELD_LENGTH))
		return begin_field(r, FIELD_LENGTH, LENGTH_VALUE);
	if (!(r->ruled_out & 1 << FIELD_CODING))
		return begin_field(r, FIELD_CODING, CODING_VALUE);
	if (!(r->ruled_out & 1 << FIELD_UPGRADE))
		return begin_field(r, FIELD_UPGRADE, UPGRADE_VALUE);
	if (r->ruled_out & 1 << FIELD_HOST)
		return begin(r, FIELD_VALUE);
	__builtin_memset(r->prefix.key.name, 0, sizeof(r->prefix.key.name));
	r->has_name = r->name_length = 0;
	begin_field(r, FIELD_HOST, HOST_START);
}

static __always_inline void add_digit(struct reader *r, __u8 byte, __u32 base)
{
	__u32 digit = byte >= '0' && byte <= '9' ? byte - '0' : lower(byte) >= 'a' ? lower(byte) - 'a' + 10 : base;

	r->body_left = r->body_left * base + digit;
	if (digit >= base || ++r->count > MAX_LENGTH_DIGITS)
		begin(r, UNREADABLE);
}

/* True once the value has spelt all of `word`. If it is another, the reader goes on at `otherwise`. */
static __always_inline bool read_word(struct reader *r, __u8 byte, const volatile char *word,
				      enum part otherwise)
{
	__u64 at = r->count;

	if (!at && is_blank(byte))
		return false;
	asm volatile("" : "+r"(at));
	if (word[at % MAX_WORD] != (char)lower(byte)) {
		begin(r, otherwise);
		return false;
	}
	r->count++;
	return !word[(at + 1) % MAX_WORD];
}

static __always_inline void read_request_line(struct reader *r, __u8 byte)
{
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
	default:
		if (r->count == 4 && !SPELLS(r, 'h', 't', 't', 'p'))
			return begin(r, UNREADABLE);
		if (r->count == 8 && SPELLS(r, '/', '1', '.', '0'))
			r->seen |= SEEN_HTTP_1_0;
		if (r->count == 8)
			return expect(r, r->seen & SEEN_HTTP_1_0 || SPELLS(r, '/', '1', '.', '1'), LINE_END);
	}
	if (!is_visible(byte))
		begin(r, UNREADABLE);
}

static __always_inline void read_in_line(struct reader *r, __u8 byte)
{
	switch (r->part) {
	case NEXT_REQUEST:
		r->seen = 0;
		begin(r, METHOD);
		return read_request_line(r, byte);
	case METHOD:
	case PATH_START:
	case PATH:
	case HTTP_VERSION:
		return read_request_line(r, byte);
	case FIELD_NAME:
		return read_field_name(r, byte);
	case FIELD_VALUE:
		return;
	case HOST_START:
		if (is_blank(byte))
			return;
		begin(r, HOST);
		return add_to_name(r, byte);
	case HOST:
		if (byte == ':' || is_blank(byte))
			return end_name(r, is_blank(byte) ? VALUE_END : HOST_PORT);
		return add_to_name(r, byte);
	case HOST_PORT:
		if (is_blank(byte))
			return begin(r, VALUE_END);
		return expect(r, byte >= '0' && byte <= '9', HOST_PORT);
	case VALUE_END:
		return expect(r, is_blank(byte), VALUE_END);
	case LENGTH_VALUE:
		if (is_blank(byte))
			return begin(r, r->count ? VALUE_END : LENGTH_VALUE);
		return add_digit(r, byte, 10);
	case CODING_VALUE:
		if (read_word(r, byte, chunked, UNREADABLE))
			begin(r, VALUE_END);
		return;
	case UPGRADE_VALUE:
		if (read_word(r, byte, websocket, FIELD_VALUE)) {
			r->seen |= SEEN_WEBSOCKET;
			begin(r, FIELD_VALUE);
		}
		return;
	case CHUNK_SIZE:
		return add_digit(r, byte, 16);
	/* Such as a trailer, which a server that knows none would take for the next request. */
	default:
		return begin(r, UNREADABLE);
	}
}

static __always_inline __u32 read_http(struct reader *r, __u8 byte, __u32 available)
{
	bool after_cr = r->after_cr;

	if (is_in_body(r)) {
		__u32 taken = r->body_left < available ? r->body_left : available;

		r->body_left -= taken;
		if (!r->body_left)
			begin(r, r->part == BODY ? NEXT_REQUEST : CHUNK_END);
		return taken;
	}
	r->after_cr = byte == '\r';
	if (byte == '\n')
		read_line_end(r, after_cr);
	else if (after_cr || !byte)
		begin(r, UNREADABLE);
	else if (r->part == NEXT_REQUEST && r->seen & SEEN_SWITCH && begins_frame(byte))
		begin(r, OTHER_PROTOCOL);
	else if (byte != '\r')
		read_in_line(r, byte);
	return 1;
}
