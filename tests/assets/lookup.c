// Prints the addresses of a name, as the C library that this is linked with finds them.
#include <netdb.h>
#include <stdio.h>

enum { NO_SUCH_NAME = 2, OTHER_FAILURE = 4, USAGE = 64 };

int main(int argc, char **argv)
{
	if (argc != 2)
		return USAGE;
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int error = getaddrinfo(argv[1], NULL, &hints, &found);
	if (error) {
		fprintf(stderr, "%s: %s\n", argv[1], gai_strerror(error));
		return error == EAI_NONAME ? NO_SUCH_NAME : OTHER_FAILURE;
	}
	for (; found; found = found->ai_next) {
		char text[64];
		getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
		puts(text);
	}
	return 0;
}
