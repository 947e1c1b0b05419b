// Preloaded by limits.py, to stand in for a disk whose syncs take 5 ms longer.
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file) {
    usleep(5000);
    return (int)syscall(SYS_fdatasync, file);
}
