// Asks the daemon for too much, COUNT times. Each prints "flooding" once it is under way.
//
//   flood queries COUNT DOMAIN   send queries for n1.DOMAIN, n2.DOMAIN and so on, without waiting
//   flood names COUNT DOMAIN     the same, with 32 unanswered at a time, so that none is dropped
//   flood streams COUNT          open TCP connections to the resolver, and keep the latest 1,000
//   flood calls COUNT            call List on the control socket, 32 at a time
//   flood deaf COUNT             call List and read no reply, until the daemon stops reading
//   flood callers COUNT          open that many connections to the control socket
//
// `deaf` and `callers` then print how many they managed, and stay until stdin ends.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

enum { USAGE = 64, WINDOW = 32, KEPT = 1000, NAMES = 60000, QUIET_MILLISECONDS = 1000 };

static char reply[1 << 16];

static long check(long result, const char *call)
{
	if (result < 0) {
		perror(call);
		exit(1);
	}
	return result;
}

static int is_ready(int fd, short event)
{
	return poll(&(struct pollfd){ fd, event, 0 }, 1, QUIET_MILLISECONDS) > 0;
}

static int dial_resolver(int type)
{
	struct sockaddr_in resolver = { AF_INET, htons(53), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = check(socket(AF_INET, type, 0), "socket");
	connect(fd, (struct sockaddr *)&resolver, sizeof resolver);
	return fd;
}

static void ask(int count, const char *domain, int waits)
{
	int fd = dial_resolver(SOCK_DGRAM);
	for (int i = 0; i < count + WINDOW; i++) {
		char query[300] = { 0, 0, 1, 0, 0, 1 }, *name = query + 12;
		int length = snprintf(name, 256, ".n%d.%s", i % NAMES + 1, domain);
		for (char *dot = name; *dot; dot += *dot + 1)
			*dot = strcspn(dot + 1, ".");
		name[length + 2] = name[length + 4] = 1;
		if (waits && i >= WINDOW && is_ready(fd, POLLIN))
			check(read(fd, reply, sizeof reply), "read");
		if (i < count)
			check(write(fd, query, 12 + length + 5), "write");
	}
}

static void open_streams(int count)
{
	static int kept[KEPT];
	for (int i = 0; i < count; i++) {
		if (i >= KEPT)
			close(kept[i % KEPT]);
		kept[i % KEPT] = dial_resolver(SOCK_STREAM | SOCK_NONBLOCK);
	}
}

// -1 if the daemon hangs up instead of greeting.
static int dial_daemon(void)
{
	struct sockaddr_un control = { AF_UNIX, "/run/agentboxd/control.sock" };
	int fd = check(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
	char uid[16], hello[64] = "\0AUTH EXTERNAL ", *end = hello + 15;
	check(connect(fd, (struct sockaddr *)&control, sizeof control), "connect");
	sprintf(uid, "%d", getuid());
	for (char *digit = uid; *digit; digit++)
		end += sprintf(end, "%x", *digit);
	end = stpcpy(end, "\r\nBEGIN\r\n");
	if (send(fd, hello, end - hello, MSG_NOSIGNAL) > 0 && read(fd, reply, sizeof reply) > 0)
		return fd;
	close(fd);
	return -1;
}

static int call(int count, int listens)
{
	char list[] = "l\1\0\1\0\0\0\0SERI\x4d\0\0\0"
		      "\1\1o\0\x15\0\0\0/org/agentbox/Daemon1\0\0\0"
		      "\2\1s\0\x14\0\0\0org.agentbox.Daemon1\0\0\0\0"
		      "\3\1s\0\4\0\0\0List\0\0\0";
	int fd = check(dial_daemon(), "the handshake"), serial = 1;
	for (; serial <= count && is_ready(fd, POLLOUT); serial++) {
		memcpy(list + 8, &serial, sizeof serial);
		check(write(fd, list, sizeof list), "write");
		if (listens && serial > WINDOW) {
			unsigned header[4];
			check(recv(fd, header, sizeof header, MSG_WAITALL), "recv");
			size_t rest = (header[3] + 7) / 8 * 8 + header[1];
			for (size_t part; rest; rest -= part) {
				part = rest < sizeof reply ? rest : sizeof reply;
				check(recv(fd, reply, part, MSG_WAITALL), "recv");
			}
		}
	}
	return serial - 1;
}

static int open_callers(int count)
{
	int greeted = 0;
	while (count--)
		greeted += dial_daemon() >= 0;
	return greeted;
}

static void stay(int managed)
{
	printf("%d managed\n", managed);
	getchar();
}

int main(int argc, char **argv)
{
	int count = argc > 2 ? atoi(argv[2]) : 0;
	if (count < 1)
		return USAGE;
	const char *verb = argv[1];
	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	setvbuf(stdout, NULL, _IONBF, 0);
	puts("flooding");

	if (argc == 4 && (!strcmp(verb, "queries") || !strcmp(verb, "names")))
		ask(count, argv[3], !strcmp(verb, "names"));
	else if (!strcmp(verb, "streams"))
		open_streams(count);
	else if (!strcmp(verb, "calls"))
		call(count, 1);
	else if (!strcmp(verb, "deaf"))
		stay(call(count, 0));
	else if (!strcmp(verb, "callers"))
		stay(open_callers(count));
	else
		return USAGE;
	return 0;
}
