# shellcheck shell=bash
python3 -m bash_kernel.install --prefix /usr/local
# bash_kernel needs ipykernel as a library. With its kernelspec gone, bash is the image's only kernel.
rm -r /usr/local/share/jupyter/kernels/python3
