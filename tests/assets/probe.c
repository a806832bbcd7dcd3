// One socket operation a run, with an exit status that tells the ways of failing apart.
//
//   probe tcp HOST PORT            fetch / over HTTP and print the body; $SITE overrides Host
//   probe udp HOST PORT            send a datagram with sendto and print the reply
//   probe udp-connected HOST PORT  the same, with connect and send
//   probe udp-rank HOST PORT       connect a UDP socket and send nothing, as resolvers do
//   probe ask HOST PORT            query this resolver once for allowed.test and print the address
//   probe serve HOST PORT          answer HTTP in the background; exits once it listens
//   probe stall HOST PORT          connect, send one byte and stay connected in the background
//   probe raw-udp HOST PORT        send stdin as a datagram and print the reply in hexadecimal
//   probe raw-tcp HOST PORT        the same over TCP
//   probe socket FAMILY TYPE PROTOCOL    create a socket, by numbers
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { REFUSED = 1, UNRESOLVED = 2, TIMED_OUT = 3, USAGE = 64 };
enum { PATIENCE_SECONDS = 15 };

static char buffer[4096];
static struct addrinfo *peer;

static void time_out(int signal)
{
	(void)signal;
	_exit(TIMED_OUT);
}

static long check(long result, const char *call)
{
	if (result < 0) {
		perror(call);
		exit(REFUSED);
	}
	return result;
}

static int open_socket(char **target, int type)
{
	struct addrinfo hints = { .ai_socktype = type };
	int error = getaddrinfo(target[0], target[1], &hints, &peer);
	if (error) {
		fprintf(stderr, "%s: %s\n", target[0], gai_strerror(error));
		exit(UNRESOLVED);
	}
	return check(socket(peer->ai_family, type, 0), "socket");
}

static int dial(char **target, int type)
{
	int fd = open_socket(target, type);
	check(connect(fd, peer->ai_addr, peer->ai_addrlen), "connect");
	return fd;
}

static long print_reply(int fd)
{
	long length = check(read(fd, buffer, sizeof buffer), "read");
	return fwrite(buffer, 1, length, stdout);
}

// The child has no alarm: it lives as long as its sandbox.
static void go_to_background(void)
{
	if (check(fork(), "fork"))
		exit(0);
	for (int fd = 0; fd < 3; fd++)
		close(fd);
}

static void fetch(char **target)
{
	FILE *stream = fdopen(dial(target, SOCK_STREAM), "r");
	check(dprintf(fileno(stream), "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", getenv("SITE") ?: target[0]), "write");
	while (fgets(buffer, sizeof buffer, stream) && strcmp(buffer, "\r\n"))
		;
	if (!fgets(buffer, sizeof buffer, stream)) {
		fputs("the connection closed without an answer\n", stderr);
		exit(REFUSED);
	}
	fputs(buffer, stdout);
}

static void serve(char **target)
{
	int listener = open_socket(target, SOCK_STREAM);
	check(bind(listener, peer->ai_addr, peer->ai_addrlen), "bind");
	check(listen(listener, 16), "listen");
	go_to_background();
	signal(SIGPIPE, SIG_IGN);
	for (;;) {
		int client = check(accept(listener, NULL, NULL), "accept");
		if (read(client, buffer, sizeof buffer) > 0)
			dprintf(client, "HTTP/1.0 200 OK\r\n\r\nprobe\n");
		close(client);
	}
}

// The C libraries retry, which would hide a lost query.
static void ask_once(char **target)
{
	static const char query[] = "AB\1\0\0\1\0\0\0\0\0\0\7allowed\4test\0\0\1\0\1";
	enum { ANSWER_COUNT = 7 };
	int fd = dial(target, SOCK_DGRAM);
	check(write(fd, query, sizeof query - 1), "write");
	long length = check(read(fd, buffer, sizeof buffer), "read");
	if (length < (long)sizeof query || buffer[ANSWER_COUNT] != 1)
		exit(UNRESOLVED);
	const unsigned char *address = (unsigned char *)buffer + length - 4;
	printf("%d.%d.%d.%d\n", address[0], address[1], address[2], address[3]);
}

static void exchange_raw(char **target, int type)
{
	int fd = dial(target, type);
	check(write(fd, buffer, fread(buffer, 1, sizeof buffer, stdin)), "write");
	if (type == SOCK_STREAM)
		shutdown(fd, SHUT_WR);
	long length = check(read(fd, buffer, sizeof buffer), "read");
	for (long i = 0; i < length; i++)
		printf("%02x", (unsigned char)buffer[i]);
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return USAGE;
	const char *verb = argv[1];
	char **target = argv + 2;
	signal(SIGALRM, time_out);
	alarm(PATIENCE_SECONDS);

	if (!strcmp(verb, "tcp")) {
		fetch(target);
	} else if (!strcmp(verb, "udp")) {
		int fd = open_socket(target, SOCK_DGRAM);
		check(sendto(fd, "ping", 4, 0, peer->ai_addr, peer->ai_addrlen), "sendto");
		print_reply(fd);
	} else if (!strcmp(verb, "udp-connected")) {
		int fd = dial(target, SOCK_DGRAM);
		check(send(fd, "ping", 4, 0), "send");
		print_reply(fd);
	} else if (!strcmp(verb, "udp-rank")) {
		dial(target, SOCK_DGRAM);
	} else if (!strcmp(verb, "ask")) {
		ask_once(target);
	} else if (!strcmp(verb, "serve")) {
		serve(target);
	} else if (!strcmp(verb, "stall")) {
		check(write(dial(target, SOCK_STREAM), "", 1), "write");
		go_to_background();
		pause();
	} else if (!strcmp(verb, "raw-udp")) {
		exchange_raw(target, SOCK_DGRAM);
	} else if (!strcmp(verb, "raw-tcp")) {
		exchange_raw(target, SOCK_STREAM);
	} else if (!strcmp(verb, "socket") && argc == 5) {
		check(socket(atoi(argv[2]), atoi(argv[3]), atoi(argv[4])), "socket");
	} else {
		return USAGE;
	}
	return 0;
}
