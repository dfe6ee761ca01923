// Drives a gateway with @jupyterlab/services, as VS Code and JupyterLab do.
// Usage: node services.js v1|legacy, with CELLGATE_URL and CELLGATE_TOKEN set.
import assert from "node:assert/strict";
import services from "@jupyterlab/services";
import WebSocket from "ws";

const { KernelManager, KernelSpecManager, ServerConnection, SessionManager } = services;
const v1 = process.argv[2] === "v1";
const sockets = [];

class Socket extends WebSocket {
  constructor(url, protocols) {
    super(url, v1 ? protocols : []);
    sockets.push(this);
  }
}

const serverSettings = ServerConnection.makeSettings({
  baseUrl: process.env.CELLGATE_URL,
  wsUrl: process.env.CELLGATE_URL.replace(/^http/, "ws"),
  token: process.env.CELLGATE_TOKEN,
  appendToken: true,
  WebSocket: Socket,
});

async function run(kernel, code, onOutput = () => {}) {
  const future = kernel.requestExecute({ code, allow_stdin: true });
  let text = "";
  future.onIOPub = (message) => {
    if (message.header.msg_type !== "stream") return;
    text += message.content.text;
    onOutput(text);
  };
  future.onStdin = (prompt) => kernel.sendInputReply({ status: "ok", value: "typed" }, prompt.header);
  return { ...(await future.done).content, text };
}

const specs = new KernelSpecManager({ serverSettings });
const kernelManager = new KernelManager({ serverSettings });
const sessions = new SessionManager({ serverSettings, kernelManager });
await Promise.all([specs.ready, sessions.ready]);
assert.equal(specs.specs.kernelspecs[specs.specs.default].language, "python");

const path = `${process.argv[2]}.ipynb`;
const session = await sessions.startNew({ path, name: path, type: "notebook", kernel: { name: "python3" } });
const kernel = session.kernel;
const statuses = [];
kernel.statusChanged.connect((_, status) => statuses.push(status));
assert.equal((await kernel.info).language_info.name, "python");
assert.equal(sockets.at(-1).protocol, v1 ? "v1.kernel.websocket.jupyter.org" : "");
assert.equal((await run(kernel, "x = 1; print(input())")).text, "typed\n");
assert.ok((await kernel.requestComplete({ code: "zi", cursor_pos: 2 })).content.matches.includes("zip"));

await run(
  kernel,
  `import comm
def opened(c, _): c.on_msg(lambda m: c.send({}, buffers=[bytes(m['buffers'][0])[::-1]]))
comm.get_comm_manager().register_target('mirror', opened)`,
);
const comm = kernel.createComm("mirror");
const mirrored = new Promise((resolve) => (comm.onMsg = resolve));
await comm.open({}).done;
comm.send({}, {}, [new Uint8Array([0, 128, 255]).buffer]);
const view = (await mirrored).buffers[0];
assert.deepEqual([0, 1, 2].map((i) => view.getUint8(i)), [255, 128, 0]);

const spin = "print('begun', flush=True)\nwhile True: pass";
const interrupted = await run(kernel, spin, (text) => text === "begun\n" && kernel.interrupt());
assert.equal(interrupted.ename, "KeyboardInterrupt");

// The library connects again by itself, and gets what the cell printed meanwhile.
const slow = "import time; print('a', flush=True); time.sleep(0.5); print('b')";
const before = sockets.length;
const across = await run(kernel, slow, (text) => text === "a\n" && sockets.at(-1).terminate());
assert.equal(across.text, "a\nb\n");
assert.equal(sockets.length, before + 1);

// The library's own kernel_info_request must be answered first, or the restart rejects it.
assert.equal((await run(kernel, "print(x)")).text, "1\n");
await kernel.restart();
assert.equal((await run(kernel, "x")).ename, "NameError");
assert.ok(!statuses.includes("autorestarting"), statuses.join());

await session.setPath(`renamed-${path}`);
assert.equal((await sessions.findByPath(`renamed-${path}`)).kernel.id, kernel.id);
await session.shutdown();
await kernelManager.refreshRunning();
assert.ok(![...kernelManager.running()].some((model) => model.id === kernel.id));
console.log("all passed");
process.exit(0);
