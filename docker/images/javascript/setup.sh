# shellcheck shell=bash
mkdir -p /opt/tslab
cp package.json package-lock.json /opt/tslab
npm ci --prefix /opt/tslab --ignore-scripts --no-audit --no-fund --no-update-notifier
ln -s /opt/tslab/node_modules/.bin/tslab /usr/local/bin/tslab
# tslab looks for the types of Node.js only below its own folder, and npm puts them beside it.
mkdir -p /opt/tslab/node_modules/tslab/node_modules
ln -s ../../@types /opt/tslab/node_modules/tslab/node_modules/@types

# tslab's own installer needs Python. The kernel cannot bind an ipc address.
write_kernelspec() {
    local folder=/usr/local/share/jupyter/kernels/$1
    mkdir -p "$folder"
    cat >"$folder/kernel.json" <<END
{
  "argv": ["tslab", "kernel", "--config-path", "{connection_file}"$3],
  "display_name": "$2",
  "language": "$1",
  "metadata": {"cellgate": {"transport": "tcp"}}
}
END
}
write_kernelspec javascript JavaScript ', "--js"'
write_kernelspec typescript TypeScript ''
