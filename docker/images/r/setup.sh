# shellcheck shell=bash
# IRkernel's own installer needs the jupyter command, which the image has no other use for.
mkdir -p /usr/local/share/jupyter/kernels
cp -rL /usr/lib/R/site-library/IRkernel/kernelspec /usr/local/share/jupyter/kernels/ir
