// Sends stdin to an IPv4 address in pieces, then prints the reply. Exits with 1 if a call fails.
//
//   speak HOW ADDRESS PORT PIECE_SIZE
//
// HOW is write, fast-open (the first piece rides on the SYN), splice (the kernel sends from our
// pages), or urgent (the first byte is out of band).
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char buffer[1 << 16];

static long check(long result, const char *call)
{
	if (result < 0) {
		perror(call);
		exit(1);
	}
	return result;
}

static long send_pages(int fd, char *bytes, size_t length)
{
	int ends[2];
	check(pipe(ends), "pipe");
	check(vmsplice(ends[1], &(struct iovec){ bytes, length }, 1, 0), "vmsplice");
	return splice(ends[0], NULL, fd, NULL, length, 0);
}

int main(int argc, char **argv)
{
	struct sockaddr_in peer = { .sin_family = AF_INET };
	if (argc != 5 || inet_pton(AF_INET, argv[2], &peer.sin_addr) != 1)
		return 64;
	peer.sin_port = htons(atoi(argv[3]));
	size_t piece = atoi(argv[4]), total = fread(buffer, 1, sizeof buffer, stdin), sent = 0;
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	signal(SIGPIPE, SIG_IGN);

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	if (!strcmp(argv[1], "fast-open")) {
		check(setsockopt(fd, IPPROTO_TCP, TCP_FASTOPEN_NO_COOKIE, &on, sizeof on), "no cookie");
		check(setsockopt(fd, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, &on, sizeof on), "fast open");
	}
	check(connect(fd, (struct sockaddr *)&peer, sizeof peer), "connect");
	if (!strcmp(argv[1], "urgent"))
		sent = check(send(fd, buffer, 1, MSG_OOB), "send");
	while (sent < total) {
		size_t length = total - sent < piece ? total - sent : piece;
		// MSG_EOR keeps the kernel from joining the pieces again.
		sent += check(strcmp(argv[1], "splice") ? send(fd, buffer + sent, length, MSG_EOR) :
							  send_pages(fd, buffer + sent, length),
			      "send");
	}
	fwrite(buffer, 1, check(read(fd, buffer, sizeof buffer), "read"), stdout);
	return 0;
}
