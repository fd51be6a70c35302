import { parseArgs } from "node:util";
import { setFlagsFromString } from "node:v8";
import { exitStatusOf, KkError, messageOf, toKkError } from "../shared/errors.ts";
import { AGENT_PORT, PRODUCT_VERSION } from "../shared/product.ts";
import { allowSlowConnections } from "../shared/startup.ts";
import { type HostPort, parseHostPort } from "../shared/values/host.ts";
import { isWaitingForMount } from "./host/file-calls.ts";
import { createHost } from "./host/local-host.ts";
import { startWatchdog } from "./server/watchdog.ts";

const USAGE = `Usage: kk-agent [COMMAND] [OPTIONS]

Commands:
  serve      Answer the coordinator (the default)
  request    Print a certificate request
  enrol      Read this node's certificate and the CA's from standard input
  join       Read a token from standard input, and enrol with it
  ledger     List what kkctl owns on this node

Options:
  --listen ADDRESS[:PORT]  Listen there only (default: every address)
  --port PORT              Default ${AGENT_PORT}; with 0 the system chooses, and the log says which
  --root DIR               Confine the agent to DIR, where it manages only files
  --take-over              With enrol or join: accept another CA
  --wait SECONDS           With join: keep trying for this long (default 120)
  --version, --help

Example:
  kk-agent join < token
  kk-agent serve --port ${AGENT_PORT}
`;

const OPTIONS = {
  listen: { type: "string" },
  node: { type: "string" },
  port: { type: "string" },
  root: { type: "string" },
  "take-over": { type: "boolean" },
  wait: { type: "string" },
  version: { type: "boolean" },
  help: { type: "boolean", short: "h" },
} as const;

// Flags are parsed without commander, since this process stays resident on every node.
type Flags = ReturnType<typeof parseArgs<{ options: typeof OPTIONS }>>["values"];

const commands: Partial<Record<string, (flags: Flags) => Promise<void>>> = {
  serve,
  async request({ root }: Flags): Promise<void> {
    await (await import("./server/enrol.ts")).requestCommand(createHost(root));
  },
  async enrol({ root, "take-over": takeOver = false }: Flags): Promise<void> {
    await (await import("./server/enrol.ts")).enrolCommand(createHost(root), { takeOver });
  },
  async join({ root, "take-over": takeOver = false, wait = "120" }: Flags): Promise<void> {
    if (!/^\d+$/.test(wait)) throw usage(`${wait} is not a number of seconds`);
    await (await import("./server/enrol.ts")).joinCommand(createHost(root), {
      takeOver,
      waitSeconds: Number(wait),
    });
  },
  // The agent runs these two in the network of a pod, and people do not.
  async "check-answer"({ node = "" }: Flags): Promise<void> {
    await (await import("./resources/network-check/traffic.ts")).answerCommand(node);
  },
  async "check-probe"(): Promise<void> {
    await (await import("./resources/network-check/traffic.ts")).probeCommand();
  },
  // The timer of etcd's snapshots runs this.
  async "send-backup"(): Promise<void> {
    await (await import("./resources/backup/index.ts")).sendBackupCommand(createHost());
  },
  // Helm runs this, and people do not.
  async "post-render"(): Promise<void> {
    await (await import("./resources/addon/post-render.ts")).postRenderCommand();
  },
  async ledger({ root }: Flags): Promise<void> {
    const { ledger } = await (await import("./state/journal.ts")).Journal.open(createHost(root));
    for (const { id, files } of ledger.entries()) {
      const replaced = files.map(({ path, was }) => `  ${was === "absent" ? "created" : "replaced"} ${path}\n`);
      process.stdout.write(`${id}\n${replaced.join("")}`);
    }
  },
};

async function serve({ root, listen, port }: Flags): Promise<void> {
  const address = asUsage((): Partial<HostPort> => (listen === undefined ? {} : parseListen(listen)));
  const chosen = port === undefined ? address.port : asUsage(() => parsePort(port));
  // V8 would grow its young generation under load and keep it, which costs a resident agent about 25 MB.
  setFlagsFromString("--semi-space-growth-factor=1");
  // The HTTP client's parser is WebAssembly. Optimising it takes 40 MB, and up to 10 MB of that is never given back.
  setFlagsFromString("--no-wasm-dynamic-tiering --no-wasm-tier-up");
  const { createLogger } = await import("../shared/log.ts");
  const { startAgent } = await import("./server/agent.ts");
  const log = createLogger("kk-agent");
  startWatchdog(log);
  const agent = await startAgent({ root, listen: address.host, port: chosen, log });
  for (const signal of ["SIGTERM", "SIGINT"]) {
    process.once(signal, () => void agent.close().finally(() => exit(signal)));
  }
  log.info({ port: agent.port, version: PRODUCT_VERSION }, "listening");
}

/** Ends the process. `process.exit` would wait for a thread that is stuck on a mount, and the signal's default does not. */
function exit(signal: string): void {
  if (isWaitingForMount()) process.kill(process.pid, signal);
  else process.exit(0);
}

function parseListen(text: string): HostPort {
  const anyPort = /^(\[.+\]|[^:]+):0$/.exec(text)?.[1];
  return anyPort === undefined ? parseHostPort(text) : { ...parseHostPort(anyPort), port: 0 };
}

function parsePort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65535) return Number(text);
  throw new Error(`${text} is not a port`);
}

function asUsage<Value>(parse: () => Value): Value {
  try {
    return parse();
  } catch (caught) {
    throw usage(messageOf(caught));
  }
}

function usage(message: string): KkError {
  return new KkError({ code: "usage", message, remedy: "See `kk-agent --help`." });
}

async function main(): Promise<void> {
  const { values, positionals } = asUsage(() => parseArgs({ options: OPTIONS, allowPositionals: true }));
  if (values.help || values.version) {
    process.stdout.write(values.help ? USAGE : `${PRODUCT_VERSION}\n`);
    return;
  }
  // An unset variable in `--root "$DIR"` must not give the agent the whole machine.
  if (values.root === "") throw usage("--root is empty");
  const name = positionals.join(" ") || "serve";
  const command = Object.hasOwn(commands, name) ? commands[name] : undefined;
  if (!command) throw usage(`there is no command "${name}"`);
  await command(values);
}

allowSlowConnections();
main().catch((caught: unknown) => {
  const { problems } = toKkError(caught);
  for (const { code, message, remedy } of problems) process.stderr.write(`kk-agent: ${message} (${code})\n${remedy}\n`);
  process.exitCode = exitStatusOf(problems);
});
