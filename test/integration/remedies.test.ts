import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { acceptCertificate, readCredentials, requestCertificate } from "../../agent/server/identity.ts";
import { KnownHosts } from "../../cli/install/known-hosts.ts";
import { formatContext } from "../../shared/tls/context-file.ts";
import { describeCertificate } from "../../shared/tls/credentials.ts";
import { issueCredentials, signRequest } from "../../shared/tls/issue.ts";
import { AGENT_BUNDLE, spawnAgent } from "../agent/agents.ts";
import { freePort, startConfinedAgents, tempDir } from "../support/index.ts";
import { commandsIn, shellIn } from "../support/remedies.ts";

const env = { KKCTL_PASSPHRASE: "correct horse battery" };
const cwd = tempDir("with a space");
let fleet, plan;
const kkctl = (args, options = {}) => fleet.kkctl(args, { cwd, env, ...options });
const succeeds = async (running) => expect(await running).toMatchObject({ exitCode: 0 });
const remedyOf = async (running) => /^ {2}remedy: (.*)$/m.exec((await running).stderr)[1];
const authority = () => JSON.parse(readFileSync(join(fleet.home, "embedded/keys.json"), "utf8")).ca;

beforeAll(async () => {
  fleet = await startConfinedAgents(1);
  plan = await fleet.plan({ files: [{ path: "/etc/motd", content: "hello" }] });
  await succeeds(kkctl(["apply", plan]));
});
afterAll(() => fleet?.stop());

test("a plan that is missing can be started from the command given", async () => {
  const { stdout } = await kkctl(commandsIn(await remedyOf(kkctl(["validate", "absent.yaml"])))[0]);
  await succeeds(kkctl(["validate", "-"], { input: stdout }));
});

test("a name that is not known leads to a listing that has the right one, also among several plans", async () => {
  const other = await startConfinedAgents(1, { plan: "other", home: fleet.home });
  onTestFinished(() => other.agents[0].stop());
  await succeeds(kkctl(["apply", await other.plan()]));
  for (const [args, listed] of [
    [["agent", "revoke", "n9", "--plan", "demo"], "n1"],
    [["status", "n9"], "n1"],
    [["support-bundle", "n9"], "n1"],
    [["runs", "show", "none"], "apply"],
  ]) {
    const [command] = commandsIn(await remedyOf(kkctl(args)));
    expect((await kkctl(command)).stdout, command.join(" ")).toContain(listed);
  }
});

test("an agent that is not enrolled is enrolled by the pipe that it names", async () => {
  const root = tempDir("node");
  const agent = (command, input) =>
    execa(process.execPath, [AGENT_BUNDLE, command, "--root", root], { input, reject: false });
  const [, request, sign, enrol] = shellIn((await agent("serve")).stderr).map((line) => line.split(" ").slice(1));
  const { stdout: csr } = await agent(request[0]);
  const signed = await kkctl(
    sign.map((word) => ({ NODE: "n2", NAME: "demo" })[word] ?? word),
    { input: csr },
  );
  await succeeds(agent(enrol[0], signed.stdout));
  await (await spawnAgent(root)).stop();
});

test("an agent whose certificate has expired is renewed, with no SSH and no take-over", async () => {
  const [agent] = fleet.agents;
  const host = createHost(agent.root);
  await agent.stop();
  const { caPem, certificatePem: current } = await readCredentials(host);
  const { identity } = describeCertificate(current);
  const certificatePem = await signRequest(authority(), await requestCertificate(host), identity, {
    lifetimeMs: -60_000,
  });
  await acceptCertificate(host, { caPem, certificatePem }, { takeOver: false });
  await agent.start();
  await succeeds(kkctl(commandsIn(await remedyOf(kkctl(["apply", plan])))[0]));
  await succeeds(kkctl(["apply", plan]));
});

test("a coordinator that does not answer can be left for another", async () => {
  const credentials = await issueCredentials(authority(), { role: "admin", name: "ann" });
  writeFileSync(join(cwd, "gone.json"), formatContext({ addresses: [`127.0.0.1:${await freePort()}`], credentials }));
  await succeeds(kkctl(["context", "add", "gone", "gone.json"]));
  await succeeds(kkctl(commandsIn(await remedyOf(kkctl(["runs", "list"])), { NAME: "embedded" })[0]));
  await succeeds(kkctl(["runs", "list"]));
});

test("a backup is restored over keys that are damaged", async () => {
  await succeeds(kkctl(["state", "backup", "FILE"]));
  await kkctl(["coordinator", "stop"]);
  writeFileSync(join(fleet.home, "embedded/keys.json"), "{");
  await succeeds(kkctl(commandsIn(await remedyOf(kkctl(["diff", plan])))[0]));
  await succeeds(kkctl(["diff", plan]));
});

test("the commands for a key pair make one that signs and verifies a bundle", async () => {
  const exporting = ["bundle", "export", plan, "--images-only", "--sign", "KEY", "--out", "signed.tar"];
  for (const command of shellIn(await remedyOf(kkctl(exporting)))) await execa("sh", ["-c", command], { cwd });
  await succeeds(kkctl(exporting));
  await succeeds(kkctl(["bundle", "verify", "signed.tar", "--key", "KEY.pub"]));
});

test("a rebuilt host's old key is removed by the command given, wherever the file is", async () => {
  const file = join(cwd, "known_hosts");
  const [old, rebuilt] = await Promise.all(
    ["old", "rebuilt"].map(async (name) => {
      await execa("ssh-keygen", ["-qt", "ed25519", "-N", "", "-f", name], { cwd });
      return Buffer.from(readFileSync(join(cwd, `${name}.pub`), "utf8").split(" ")[1], "base64");
    }),
  );
  const verify = async (key) => (await KnownHosts.read(file, [])).policyFor("n1.test", 2222).verify(key);
  await verify(old);
  const [{ remedy }] = (await verify(rebuilt).catch((caught) => caught)).problems;
  await execa("sh", ["-c", remedy.split("run: ")[1]]);
  await verify(rebuilt);
});
