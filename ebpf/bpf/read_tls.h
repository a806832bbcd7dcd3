/* Finds the server name in a TLS ClientHello. */
#pragma once

#include "reader.h"

#define TLS_HANDSHAKE 0x16
#define TLS_MAJOR_VERSION 3
#define TLS_MAX_RECORD 16384
#define CLIENT_HELLO 1
#define VERSION_AND_RANDOM 34
#define SERVER_NAME_EXTENSION 0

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

static __always_inline __u32 read_tls(struct reader *r, __u8 byte, __u32 available)
{
	__u32 taken = 1;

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
