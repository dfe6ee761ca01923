# shellcheck shell=bash
# The libraries' own test suites are a large part of their size.
find /usr/local/lib/python3*/dist-packages/{pandas,scipy,matplotlib,mpl_toolkits,pyarrow} \
    -type d -name tests -prune -exec rm -r {} +
