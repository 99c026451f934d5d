/*
 * enclave [debug]: stands in for a program that was built for SCONE. It makes a runtime's calls to
 * the SGX driver, from a second thread, and says how they went. It protects nothing.
 */
#include <asm/sgx.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

constexpr int PAGE = 4096;
constexpr int SECS_ATTRIBUTES = 48;
constexpr int ATTRIBUTE_DEBUG = 2;

static bool debug;
static int status = 1;

/* The lab's stand-in device knows no ioctl. */
static bool ask_driver(int device, unsigned long request, const unsigned char *structure,
                       bool *answered)
{
    *answered = ioctl(device, request, &(uint64_t){(uintptr_t)structure}) == 0;
    return *answered || errno == ENOTTY;
}

static void *run(void *unused)
{
    static unsigned char secs[PAGE], signature[PAGE];
    secs[SECS_ATTRIBUTES] = debug ? ATTRIBUTE_DEBUG : 0;
    bool real;
    int device = open("/dev/sgx_enclave", O_RDWR);
    if (device < 0 || !ask_driver(device, SGX_IOC_ENCLAVE_CREATE, secs, &real) ||
        mmap(nullptr, PAGE, PROT_READ, MAP_PRIVATE, device, 0) == MAP_FAILED ||
        !ask_driver(device, SGX_IOC_ENCLAVE_INIT, signature, &real)) {
        perror("enclave");
        return unused;
    }
    puts(real ? "the device accepted an enclave" : "mapped a stand-in for the SGX device");
    status = 0;
    return unused;
}

int main(int argc, char **argv)
{
    debug = argc > 1 && strcmp(argv[1], "debug") == 0;
    pthread_t thread;
    if (pthread_create(&thread, nullptr, run, nullptr) == 0)
        pthread_join(thread, nullptr);
    return status;
}
