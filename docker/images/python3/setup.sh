# shellcheck shell=bash
# The libraries' own test suites are a large part of their size.
find /usr/local/lib/python3*/dist-packages/{pandas,scipy,matplotlib,mpl_toolkits,pyarrow} \
    -type d -name tests -prune -exec rm -r {} +

# A missing system library should fail the build, and not the first session.
python3 -B -c 'import ipykernel.kernelapp, ipywidgets, matplotlib.pyplot, openpyxl, pandas, pyarrow.parquet, requests, scipy.linalg, threadpoolctl'
