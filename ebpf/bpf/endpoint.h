/* Addresses in one form: IPv6, with IPv4 mapped into it. */
#pragma once

#include "maps.h"

#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define SOCK_RAW 3
#define LOOPBACK_IFINDEX 1

static __always_inline struct address from_ipv4(__be32 ip)
{
	return (struct address){ { 0, 0, bpf_htonl(0xffff), ip } };
}

static __always_inline bool is_ipv4(const struct address *a)
{
	return !(a->word[0] | a->word[1]) && a->word[2] == bpf_htonl(0xffff);
}

/* 127.0.0.1 or ::1 */
static __always_inline struct address localhost(bool ipv4)
{
	if (ipv4)
		return from_ipv4(bpf_htonl(INADDR_LOOPBACK));
	return (struct address){ { 0, 0, 0, bpf_htonl(1) } };
}

static __always_inline bool same_address(const struct address *a, const struct address *b)
{
	return !((a->word[0] ^ b->word[0]) | (a->word[1] ^ b->word[1]) |
		 (a->word[2] ^ b->word[2]) | (a->word[3] ^ b->word[3]));
}

static __always_inline bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
	return a->port == b->port && same_address(&a->address, &b->address);
}

static __always_inline bool is_unspecified(const struct address *a)
{
	return !a->word[3] && (is_ipv4(a) || !(a->word[0] | a->word[1] | a->word[2]));
}

static __always_inline bool is_localhost(const struct address *a)
{
	struct address local = localhost(is_ipv4(a));

	return same_address(a, &local);
}

static __always_inline bool is_loopback(const struct address *a)
{
	return is_ipv4(a) ? bpf_ntohl(a->word[3]) >> 24 == 127 : is_localhost(a);
}
