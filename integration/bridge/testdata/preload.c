// These definitions take the place of libc's for libibverbs and its providers, and pass
// what is meant for an RDMA device to the test's kernel. Go makes its own system calls.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

// Like system calls, these return a negative errno if they fail.
static long (*open_device)(long node);
static long (*write_device)(long fd, const void *bytes, size_t size);
static long (*map_device)(long fd, off_t offset, size_t size);

void set_kernel(void *open, void *write, void *map)
{
	open_device = open;
	write_device = write;
	map_device = map;
}

size_t heap_in_use(void)
{
	struct mallinfo2 heap = mallinfo2();
	return heap.uordblks + heap.hblkhd;
}

static long result(long value)
{
	if (value >= 0)
		return value;
	errno = -value;
	return -1;
}

static int node_of(const char *path)
{
	int node;
	return sscanf(path, "/dev/infiniband/uverbs%d", &node) == 1 ? node : -1;
}

// The fake sysfs gives each device the numbers of /dev/null.
static int is_device(int fd)
{
	struct stat status;
	return fd > STDERR_FILENO && fstat(fd, &status) == 0 && status.st_rdev == makedev(1, 3);
}

int stat(const char *path, struct stat *status)
{
	return fstatat(AT_FDCWD, node_of(path) < 0 ? path : "/dev/null", status, 0);
}

// conda-forge's libraries are built for an older glibc, where stat is this.
int __xstat(int version, const char *path, struct stat *status)
{
	return stat(path, status);
}

int open(const char *path, int flags, ...)
{
	int node = node_of(path);
	return node < 0 ? openat(AT_FDCWD, path, flags, 0600) : result(open_device(node));
}

// Without netlink, libibverbs finds its devices in the fake sysfs.
int socket(int domain, int type, int protocol)
{
	return result(-EAFNOSUPPORT);
}

// Without inotify, it does not wait for udev to make a node that it could not open.
// errno stays as that failure left it.
int inotify_init1(int flags)
{
	return -1;
}

// Without ioctl, it sends its commands with write.
int ioctl(int fd, unsigned long request, ...)
{
	return result(-ENOTTY);
}

ssize_t write(int fd, const void *bytes, size_t size)
{
	return is_device(fd) ? result(write_device(fd, bytes, size)) : syscall(SYS_write, fd, bytes, size);
}

void *mmap(void *hint, size_t size, int protection, int flags, int fd, off_t offset)
{
	if (is_device(fd))
		return (void *)result(map_device(fd, offset, size));
	return (void *)syscall(SYS_mmap, hint, size, (long)protection, (long)flags, (long)fd, offset);
}
