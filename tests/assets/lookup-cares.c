// Prints the IPv4 addresses of a name, as c-ares finds them.
#include <sys/select.h>

// Keeps to the calls that both Debian 12's c-ares and later ones have.
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_SUCH_NAME = 2, OTHER_FAILURE = 4, USAGE = 64 };

static void finish(void *name, int status, int timeouts, struct hostent *host)
{
	(void)timeouts;
	if (status != ARES_SUCCESS) {
		fprintf(stderr, "%s: %s\n", (char *)name, ares_strerror(status));
		exit(status == ARES_ENOTFOUND ? NO_SUCH_NAME : OTHER_FAILURE);
	}
	for (char **address = host->h_addr_list; *address; address++)
		puts(inet_ntoa(*(struct in_addr *)*address));
	exit(0);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return USAGE;
	ares_channel channel;
	if (ares_library_init(ARES_LIB_INIT_ALL) || ares_init(&channel))
		return OTHER_FAILURE;
	ares_gethostbyname(channel, argv[1], AF_INET, finish, argv[1]);
	for (;;) {
		fd_set readers, writers;
		struct timeval timeout;
		FD_ZERO(&readers);
		FD_ZERO(&writers);
		int count = ares_fds(channel, &readers, &writers);
		select(count, &readers, &writers, NULL, ares_timeout(channel, NULL, &timeout));
		ares_process(channel, &readers, &writers);
	}
}
