// Opens rsockets one after another, as bytes.go does: a connect, a byte each
// way, and a close. workers.go describes its input and output.
//
//	opener IP         the server, which prints its port
//	opener IP PORT    the client
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long must(long result, const char *call)
{
	if (result < 0)
		err(1, "%s", call);
	return result;
}

static void must_move_a_byte(long result, const char *call)
{
	if (must(result, call) != 1)
		errx(1, "%s: the connection ended early", call);
}

static long long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void *exit_with_input(void *unused)
{
	while (getchar() != EOF)
		;
	_exit(0);
}

static void serve(struct sockaddr_in *address)
{
	socklen_t length = sizeof *address;
	int listener = must(rsocket(AF_INET, SOCK_STREAM, 0), "rsocket");
	must(rbind(listener, (struct sockaddr *)address, length), "rbind");
	must(rlisten(listener, 128), "rlisten");
	must(rgetsockname(listener, (struct sockaddr *)address, &length), "rgetsockname");
	printf("%d\n", ntohs(address->sin_port));
	fflush(stdout);

	pthread_t watcher;
	if (pthread_create(&watcher, NULL, exit_with_input, NULL))
		errx(1, "no thread");
	for (char byte;;) {
		int peer = must(raccept(listener, NULL, NULL), "raccept");
		must_move_a_byte(rrecv(peer, &byte, 1, 0), "rrecv");
		must_move_a_byte(rsend(peer, &byte, 1, 0), "rsend");
		must(rclose(peer), "rclose");
	}
}

static void open_one(const struct sockaddr_in *address)
{
	char byte = 1;
	int peer = must(rsocket(AF_INET, SOCK_STREAM, 0), "rsocket");
	must(rconnect(peer, (const struct sockaddr *)address, sizeof *address), "rconnect");
	must_move_a_byte(rsend(peer, &byte, 1, 0), "rsend");
	must_move_a_byte(rrecv(peer, &byte, 1, 0), "rrecv");
	must(rclose(peer), "rclose");
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	if (argc < 2 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: opener IP [PORT]");
	if (argc == 2)
		serve(&address);

	address.sin_port = htons(atoi(argv[2]));
	for (int count; scanf("%d", &count) == 1; fflush(stdout)) {
		long long start = now();
		for (int i = 0; i < count; i++)
			open_one(&address);
		printf("%d %lld\n", count, now() - start);
	}
	return 0;
}
