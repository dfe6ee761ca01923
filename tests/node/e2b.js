// Drives the unmodified E2B SDK against the gateway that the E2B_* variables name.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { CommandExitError, Sandbox } from "@e2b/code-interpreter";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  assert.equal(new URL(process.env[name]).hostname, "127.0.0.1");
}

async function analyse(sandbox) {
  const csv = readFileSync(new URL("sales.csv", import.meta.url), "utf8");
  assert.equal((await sandbox.files.write("sales.csv", csv)).path, "/home/user/sales.csv");
  await sandbox.runCode("import pandas as pd\ndf = pd.read_csv('/home/user/sales.csv')");
  await sandbox.runCode("df = df.drop_duplicates().dropna()\ndf.region = df.region.str.strip()");
  const failed = await sandbox.runCode("df.amount = df.amount.astype(float)");
  assert.equal(failed.error.name, "ValueError");
  assert.match(failed.error.traceback, /1,000/);
  await sandbox.runCode("df.amount = df.amount.str.replace(',', '').astype(float)");
  const table = await sandbox.runCode("sums = df.groupby('region', as_index=False).amount.sum()\nsums");
  assert.deepEqual(table.results[0].data, { region: ["North", "Süd"], amount: [1120.5, 99.5] });

  const results = [];
  await sandbox.runCode(
    "sums.plot.bar(x='region', title='Sales')\nsums.to_csv('sums.csv', index=False)",
    { onResult: (result) => results.push(result) },
  );
  assert.equal(Buffer.from(results[0].png, "base64").toString("latin1", 1, 4), "PNG");
  assert.deepEqual(
    results[0].chart.elements.map((bar) => [bar.label, bar.value]),
    [["North", 1120.5], ["Süd", 99.5]],
  );
  assert.equal(await sandbox.files.read("sums.csv"), "region,amount\nNorth,1120.5\nSüd,99.5\n");
}

async function runCode(sandbox) {
  const lines = [];
  const code = "import os; print('€' * 99999, os.environ['A'], os.environ['B']); 'value'";
  const run = await sandbox.runCode(code, { envs: { B: "2" }, onStdout: (out) => lines.push(out.line) });
  assert.equal(lines.join(""), `${"€".repeat(99999)} 1 2\n`);
  assert.equal(run.text, "value");
  await assert.rejects(sandbox.runCode("while True: pass", { timeoutMs: 300 }), /timed out/);

  const context = await sandbox.createCodeContext();
  assert.equal((await sandbox.runCode("df", { context })).error.name, "NameError");
  assert.equal((await sandbox.listCodeContexts()).length, 2);
  await sandbox.restartCodeContext(context);
  await sandbox.removeCodeContext(context);
  await assert.rejects(sandbox.runCode("1", { language: "java" }), /does not support the language/);
}

async function useFiles({ files }) {
  const odd = 'dir/a "b" + ü.txt';
  await files.write([{ path: odd, data: "one" }, { path: "dir/sub/two", data: new Blob(["two"]) }]);
  await files.write("dir/stream", new Blob(["three"]).stream());
  await files.write("dir/gzip", "four", { gzip: true });
  assert.equal(await files.read(odd), "one");
  assert.equal(await files.read("dir/stream"), "three");
  assert.equal(await files.read("dir/gzip"), "four");
  assert.deepEqual([await files.makeDir("dir/new"), await files.makeDir("dir/new")], [true, false]);
  assert.equal((await files.rename("dir/sub/two", "dir/new/2")).size, 3);
  assert.equal((await files.list("dir", { depth: 2 })).length, 6);
  assert.equal((await files.getInfo("dir")).type, "dir");
  await files.remove("dir");
  assert.equal(await files.exists("dir"), false);
  await assert.rejects(files.read("dir"), { name: "FileNotFoundError" });
  await assert.rejects(files.watchDir(".", () => {}), /does not support watching/);
}

async function useCommands({ commands, pty }) {
  assert.equal((await commands.run("echo $A$C; pwd", { envs: { C: "3" }, cwd: "/tmp" })).stdout, "13\n/tmp\n");
  await assert.rejects(commands.run("echo no >&2; exit 4"), (error) => {
    assert.ok(error instanceof CommandExitError);
    return error.exitCode === 4 && error.stderr === "no\n";
  });
  const cat = await commands.run("cat", { background: true, stdin: true });
  assert.deepEqual((await commands.list()).map((each) => each.pid), [cat.pid]);
  await commands.sendStdin(cat.pid, "through");
  await commands.closeStdin(cat.pid);
  assert.equal((await cat.wait()).stdout, "through");
  assert.equal(await commands.kill(cat.pid), false);
  await assert.rejects(pty.create({ cols: 80, rows: 24, onData() {} }), /does not support PTYs/);
}

async function live(sandbox, metadata) {
  const listed = await Sandbox.list({ query: { metadata, state: ["paused", "running"] } }).nextItems();
  assert.deepEqual(listed.map((each) => each.sandboxId), [sandbox.sandboxId]);
  await sandbox.setTimeout(1_000_000);
  assert.ok((await sandbox.getInfo()).endAt - Date.now() > 800_000);

  const [copy] = await sandbox.fork();
  assert.equal((await copy.runCode("len(df)")).text, "4");
  await copy.kill();
  assert.equal(await copy.isRunning(), false);
  await assert.rejects(copy.commands.run("true"), { name: "SandboxNotRunningError" });

  assert.equal(await sandbox.pause(), true);
  assert.equal((await sandbox.getInfo()).state, "paused");
  const again = await Sandbox.connect(sandbox.sandboxId);
  assert.equal((await again.runCode("len(df)")).text, "4");
}

const metadata = { "from js": `a&b=c ü+%20 ${process.pid}` };
const sandbox = await Sandbox.create({ envs: { A: "1" }, metadata });
try {
  for (const step of [analyse, runCode, useFiles, useCommands, live]) await step(sandbox, metadata);
} finally {
  await sandbox.kill();
}
console.log("all passed");
process.exit(0); // The SDK leaves the timer of a refused call running for a minute.
