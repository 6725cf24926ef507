/* apt-cacher-ng asks DNS for a mirror's SRV record even when given an address, and gives up if the resolver refuses.
   Preloaded, this answers for c-ares that there is none, so that the test stays on the loopback. */
enum { ARES_ENOTFOUND = 4 };

typedef void Callback(void *context, int status, int timeouts, unsigned char *answer, int length);

void ares_query(void *channel, const char *name, int class, int type, Callback *callback, void *context) {
    callback(context, ARES_ENOTFOUND, 0, 0, 0);
}
