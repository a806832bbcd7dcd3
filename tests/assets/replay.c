// Sends prepared bytes, on a new connection for each line of standard input.
//
//   replay ADDRESS PORT FIRST_SOURCE_PORT
//
// A line is in hexadecimal, with a space where a TCP segment ends. Line N comes from the Nth source
// port, by which a server tells them apart. Each connection is left for the other end to close.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { USAGE = 64, PATIENCE_SECONDS = 15 };

static long check(long result, const char *call)
{
	if (result < 0) {
		perror(call);
		exit(1);
	}
	return result;
}

static size_t decode(char *hex)
{
	size_t length = strlen(hex) / 2;
	for (size_t i = 0; i < length; i++)
		hex[i] = strtol((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
	return length;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return USAGE;
	struct sockaddr_in to = { AF_INET, htons(atoi(argv[2])), { inet_addr(argv[1]) }, { 0 } };
	char *line = NULL;
	size_t room = 0;
	for (int port = atoi(argv[3]), on = 1; getline(&line, &room, stdin) > 0; port++) {
		struct sockaddr_in from = { .sin_family = AF_INET, .sin_port = htons(port) };
		int fd = check(socket(AF_INET, SOCK_STREAM, 0), "socket");
		alarm(PATIENCE_SECONDS);
		check(setsockopt(fd, SOL_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
		check(bind(fd, (struct sockaddr *)&from, sizeof from), "bind");
		check(connect(fd, (struct sockaddr *)&to, sizeof to), "connect");
		// MSG_EOR keeps the kernel from merging segments.
		for (char *segment = strtok(line, " \n"); segment; segment = strtok(NULL, " \n"))
			send(fd, segment, decode(segment), MSG_EOR | MSG_NOSIGNAL);
		shutdown(fd, SHUT_WR);
		while (read(fd, line, 1) > 0)
			;
		close(fd);
	}
	return 0;
}
