// Repeats one operation and prints its median duration in nanoseconds.
//
//   stopwatch connect COUNT HOST PORT    connect, echo one byte, close
//   stopwatch request COUNT HOST PORT    the same after a lookup of HOST
//   stopwatch lookup COUNT DOMAIN        look up n1.DOMAIN, n2.DOMAIN and so on
//   stopwatch denied-connect COUNT HOST  connect to COUNT ports of a denied address
//   stopwatch denied-lookup COUNT DOMAIN look up COUNT denied names
//
// With $EACH it prints every duration. $FIRST is the number of the first name, less one. With $PROXY,
// a port of loopback, connects go through that proxy.
//
// A denial counts only with its line: stderr becomes a pipe, which is read after each.
#define _GNU_SOURCE
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static long now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static struct addrinfo *resolve(const char *name, const char *port)
{
	struct addrinfo hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM }, *found;
	int error = getaddrinfo(name, port, &hints, &found);
	if (error) {
		fprintf(stderr, "%s: %s\n", name, gai_strerror(error));
		exit(1);
	}
	return found;
}

static char tunnel[512];

static int open_tunnel(int fd)
{
	char reply[512];
	return write(fd, tunnel, strlen(tunnel)) > 0 && read(fd, reply, sizeof reply) > 12 && reply[9] == '2';
}

static void echo(const struct addrinfo *peer)
{
	char byte = 0;
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(fd, peer->ai_addr, peer->ai_addrlen) || (*tunnel && !open_tunnel(fd)) || write(fd, &byte, 1) != 1 ||
	    read(fd, &byte, 1) != 1) {
		perror("echo");
		exit(1);
	}
	close(fd);
}

static struct addrinfo *peer;
static const char *domain, *port;
static int lines[2];

static const char *name_of(int number)
{
	static char name[256];
	snprintf(name, sizeof name, "n%d.%s", number, domain);
	return name;
}

static void expect_line(int call_failed)
{
	char line[1024];
	if (!call_failed || read(lines[0], line, sizeof line) <= 0) {
		puts("a call was not denied, or got no line");
		exit(1);
	}
}

static void connect_once(int number)
{
	(void)number;
	echo(peer);
}

static void request(int number)
{
	struct addrinfo *found = resolve(domain, port);
	(void)number;
	echo(found);
	freeaddrinfo(found);
}

static void look_up(int number)
{
	freeaddrinfo(resolve(name_of(number), NULL));
}

static void connect_denied(int number)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	((struct sockaddr_in *)peer->ai_addr)->sin_port = htons(1000 + number);
	expect_line(connect(fd, peer->ai_addr, peer->ai_addrlen));
	close(fd);
}

static void look_up_denied(int number)
{
	struct addrinfo hints = { .ai_family = AF_INET }, *found;
	expect_line(getaddrinfo(name_of(number), NULL, &hints, &found));
}

static int compare(const void *left, const void *right)
{
	long a = *(const long *)left, b = *(const long *)right;
	return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
	int count = argc >= 4 ? atoi(argv[2]) : 0;
	if (count < 1)
		return 64;

	int connects = !!strstr(argv[1], "connect"), denied = !!strstr(argv[1], "denied");
	void (*operations[2][2])(int) = { { look_up, look_up_denied }, { connect_once, connect_denied } };
	void (*operation)(int) = strcmp(argv[1], "request") ? operations[connects][denied] : request;
	domain = argv[3];
	port = argv[4];
	peer = connects ? resolve(argv[3], argv[4]) : NULL;
	if (connects && getenv("PROXY")) {
		snprintf(tunnel, sizeof tunnel, "CONNECT %s:%s HTTP/1.1\r\n\r\n", argv[3], argv[4]);
		peer = resolve("127.0.0.1", getenv("PROXY"));
	}
	int first = atoi(getenv("FIRST") ?: "0");
	if (denied && (pipe2(lines, O_NONBLOCK) || dup2(lines[1], 2) < 0))
		return 1;

	long *durations = calloc(count, sizeof *durations);
	for (int i = 0; i < count; i++) {
		long start = now();
		operation(first + i + 1);
		durations[i] = now() - start;
	}
	qsort(durations, count, sizeof *durations, compare);
	for (int i = 0; i < count; i++)
		if (i == count / 2 || getenv("EACH"))
			printf("%ld\n", durations[i]);
	return 0;
}
