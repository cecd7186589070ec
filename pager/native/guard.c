#include "guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t way_out; /* not _Thread_local, whose first use in a thread may allocate */
static bool has_key;
static struct sigaction previous;

static void handle(int number, siginfo_t *info, void *context) {
    sigjmp_buf *buffer = pthread_getspecific(way_out);
    if (buffer) { /* the mask is restored here, which spares each sigsetjmp a system call */
        pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
        siglongjmp(*buffer, 1);
    }
    sigaction(number, &previous, NULL);
    if (info->si_code <= 0) raise(number); /* it was sent; a fault comes again by itself */
}

static void install(void) {
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
    has_key = !pthread_key_create(&way_out, NULL);
    if (has_key) sigaction(SIGBUS, &action, &previous);
}

bool guard_is_up(void) {
    struct sigaction current;
    pthread_once(&once, install);
    return !sigaction(SIGBUS, NULL, &current) && current.sa_sigaction == handle;
}

bool guarded(void (*work)(void *), void *argument) {
    sigjmp_buf buffer;
    pthread_once(&once, install);
    if (sigsetjmp(buffer, 0)) {
        pthread_setspecific(way_out, NULL);
        return false;
    }
    if (has_key) pthread_setspecific(way_out, &buffer);
    work(argument);
    if (has_key) pthread_setspecific(way_out, NULL);
    return true;
}
