// A static glibc still loads the modules that the machine's nsswitch.conf names. Those are built for the machine's own
// glibc, and can crash ours. This keeps it to the two that it has built in.
#include <nss.h>

__attribute__((constructor)) static void use_built_in_modules(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
