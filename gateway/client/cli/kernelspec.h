/* What `cellgate kernelspec` hands to `cellgate kernel`. */
#pragma once

/* Of {"version", "url", "token"}. */
#define GW_GATEWAY_FILE_VERSION 1

#define GW_OPTIONS_KERNEL                                                                          \
    {"template", 't', "NAME", "the session's template (default: python3)"},                        \
        {"session", 's', "ID", "join this session, and leave it running afterwards"},              \
    {                                                                                              \
        "linger", 0, "SECONDS", "how long the session outlasts a lost connection (default: 360)"   \
    }
