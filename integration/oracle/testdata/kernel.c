// These definitions take the place of libc's for libibverbs and its providers,
// and pass what is meant for the RDMA device to the test's fake kernel.
#define _GNU_SOURCE
#include "wire.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

uintptr_t arena, arena_size;

static int device = -1;
static struct message call;

static long fail(int error)
{
	errno = error;
	return -1;
}

static int is_device(const char *path)
{
	return strcmp(path, "/dev/infiniband/uverbs0") == 0;
}

// The fake sysfs tree gives the device the numbers of /dev/null.
int stat(const char *path, struct stat *status)
{
	return fstatat(AT_FDCWD, is_device(path) ? "/dev/null" : path, status, 0);
}

// A library that was built for glibc before 2.33, as conda-forge's are, calls this instead.
int __xstat(int version, const char *path, struct stat *status)
{
	return stat(path, status);
}

int open(const char *path, int flags, ...)
{
	if (is_device(path))
		return device = openat(AT_FDCWD, "/dev/null", flags);
	return openat(AT_FDCWD, path, flags, 0);
}

// Without netlink, libibverbs finds its devices in the fake tree.
int socket(int domain, int type, int protocol)
{
	return fail(EAFNOSUPPORT);
}

// Without ioctl, it sends its commands with write.
int ioctl(int fd, unsigned long request, ...)
{
	return fail(ENOTTY);
}

static void ask(void)
{
	transmit(&call);
	receive(&call);
}

ssize_t write(int fd, const void *bytes, size_t size)
{
	if (fd != device)
		return syscall(SYS_write, fd, bytes, size);

	begin(&call, COMMAND);
	put_bytes(&call, bytes, size);
	ask();
	int error = take(&call);
	if (error)
		return fail(error);

	size_t response_size;
	const void *response = take_bytes(&call, &response_size);
	if (response_size) {
		// Plain and extended commands both have this address after the header.
		void *destination;
		memcpy(&destination, (const char *)bytes + sizeof(struct ib_uverbs_cmd_hdr), sizeof destination);
		memcpy(destination, response, response_size);
	}
	return size;
}

// Providers get their rings from mmap, so all of them end up in the arena that
// the test shares.
void *mmap(void *hint, size_t size, int protection, int flags, int fd, off_t offset)
{
	begin(&call, fd == device ? MAP : ALLOC);
	put(&call, size);
	put(&call, offset);
	ask();
	int error = take(&call);
	if (error)
		return (void *)fail(error);
	void *address = (void *)take(&call);
	return address ? address : trapped_page(offset, size);
}

int munmap(void *address, size_t size)
{
	begin(&call, FREE);
	put(&call, (uintptr_t)address);
	ask();
	return 0;
}

// mlx5's provider gets its rings here instead.
int posix_memalign(void **memory, size_t alignment, size_t size)
{
	*memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return *memory == MAP_FAILED ? errno : 0;
}

void __libc_free(void *);

void free(void *memory)
{
	if ((uintptr_t)memory - arena < arena_size)
		munmap(memory, 0);
	else
		__libc_free(memory);
}
