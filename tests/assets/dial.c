// Dials an IPv4 address in ways that probe does not.
//
//   dial retry ADDRESS PORT COUNT      connect again and again, waiting for each to fail
//   dial burst ADDRESS PORT COUNT      the same without waiting
//   dial spray ADDRESS PORT COUNT      send datagrams, each to the next of 50,000 ports
//   dial stream ADDRESS PORT COUNT     send datagrams on one connected socket
//   dial stay ADDRESS PORT             connect, echo until the connection ends, and print why it did
//   dial serve-udp ADDRESS PORT        echo datagrams in the background; exits once it listens
//   dial with-socket ADDRESS PORT      connect with a Unix socket for stderr, and print what came
//   dial with-full-pipe ADDRESS PORT   connect with a full pipe for stderr, and print its mode
//
// The first four print how many of their calls failed.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct sockaddr_in peer = { .sin_family = AF_INET };
static char buffer[4096];

static int dial(int fd)
{
	return connect(fd, (struct sockaddr *)&peer, sizeof peer);
}

static int dial_once(int flags)
{
	int fd = socket(AF_INET, SOCK_STREAM | flags, 0), result = dial(fd);
	close(fd);
	return result;
}

static int repeat(const char *mode, int count)
{
	int failures = 0, first_port = ntohs(peer.sin_port), udp = socket(AF_INET, SOCK_DGRAM, 0);
	if (!strcmp(mode, "stream") && dial(udp))
		return 1;
	for (int i = 0; i < count; i++) {
		if (!strcmp(mode, "retry")) {
			failures += dial_once(0) < 0;
		} else if (!strcmp(mode, "burst")) {
			failures += dial_once(SOCK_NONBLOCK) < 0;
		} else if (!strcmp(mode, "stream")) {
			failures += send(udp, "", 1, 0) < 0;
		} else {
			peer.sin_port = htons(first_port + i % 50000);
			failures += sendto(udp, "", 1, 0, (struct sockaddr *)&peer, sizeof peer) < 0;
		}
	}
	printf("%d\n", failures);
	return 0;
}

static int stay(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	ssize_t length = dial(fd) ?: 1;
	while (length > 0 && (length = read(fd, buffer, sizeof buffer)) > 0)
		length = write(fd, buffer, length);
	puts(length ? strerror(errno) : "closed");
	return 0;
}

static int serve_udp(void)
{
	struct sockaddr *address = (struct sockaddr *)&peer;
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	socklen_t size = sizeof peer;
	if (bind(fd, address, size) || daemon(0, 0))
		return 1;
	for (ssize_t length; (length = recvfrom(fd, buffer, sizeof buffer, 0, address, &size)) >= 0;)
		sendto(fd, buffer, length, 0, address, size);
	return 1;
}

static int with_socket(void)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) || dup2(pair[0], 2) < 0 || !dial_once(0))
		return 1;
	recv(pair[1], buffer, sizeof buffer - 1, MSG_DONTWAIT);
	return fputs(buffer, stdout) < 0;
}

static int with_full_pipe(void)
{
	int ends[2];
	if (pipe2(ends, O_NONBLOCK) || dup2(ends[1], 2) < 0)
		return 1;
	while (write(2, buffer, sizeof buffer) > 0)
		;
	if (fcntl(2, F_SETFL, 0) || !dial_once(0))
		return 1;
	return puts(fcntl(2, F_GETFL) & O_NONBLOCK ? "nonblocking" : "blocking") < 0;
}

int main(int argc, char **argv)
{
	if (argc < 4 || inet_pton(AF_INET, argv[2], &peer.sin_addr) != 1)
		return 64;
	peer.sin_port = htons(atoi(argv[3]));
	if (argc == 5)
		return repeat(argv[1], atoi(argv[4]));
	if (!strcmp(argv[1], "stay"))
		return stay();
	if (!strcmp(argv[1], "serve-udp"))
		return serve_udp();
	return strcmp(argv[1], "with-socket") ? with_full_pipe() : with_socket();
}
