// A plug-in that unwinds in three ways, and returns the number of destructors that have run.
#include <pthread.h>
#include <unistd.h>

static int destroyed;
struct Counted {
    ~Counted() { destroyed++; }
};

static void *exits(void *) {
    Counted counted;
    pthread_exit(nullptr);
}

static void *is_cancelled_in_close(void *) {
    Counted counted;
    for (;;) close(-1);
}

extern "C" int unwind() {
    pthread_t thread;
    pthread_create(&thread, nullptr, exits, nullptr);
    pthread_join(thread, nullptr);
    pthread_create(&thread, nullptr, is_cancelled_in_close, nullptr);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    try {
        Counted counted;
        throw 1;
    } catch (int) {
    }
    return destroyed;
}
