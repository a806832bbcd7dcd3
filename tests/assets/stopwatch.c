// Repeats one operation and prints its median duration in nanoseconds.
//
//   stopwatch connect COUNT HOST PORT    connect, echo one byte, close
//   stopwatch lookup COUNT DOMAIN        look up n1.DOMAIN, n2.DOMAIN and so on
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

static void echo(const struct addrinfo *peer)
{
	char byte = 0;
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(fd, peer->ai_addr, peer->ai_addrlen) || write(fd, &byte, 1) != 1 ||
	    read(fd, &byte, 1) != 1) {
		perror("echo");
		exit(1);
	}
	close(fd);
}

static void look_up(int number, const char *domain)
{
	char name[256];
	snprintf(name, sizeof name, "n%d.%s", number, domain);
	freeaddrinfo(resolve(name, NULL));
}

static int compare(const void *left, const void *right)
{
	long a = *(const long *)left, b = *(const long *)right;
	return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
	int connects = argc == 5 && !strcmp(argv[1], "connect");
	int looks_up = argc == 4 && !strcmp(argv[1], "lookup");
	int count = connects || looks_up ? atoi(argv[2]) : 0;
	if (count < 1)
		return 64;

	struct addrinfo *peer = connects ? resolve(argv[3], argv[4]) : NULL;
	long *durations = calloc(count, sizeof *durations);
	for (int i = 0; i < count; i++) {
		long start = now();
		if (connects)
			echo(peer);
		else
			look_up(i + 1, argv[3]);
		durations[i] = now() - start;
	}
	qsort(durations, count, sizeof *durations, compare);
	printf("%ld\n", durations[count / 2]);
	return 0;
}
