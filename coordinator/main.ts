import { setFlagsFromString } from "node:v8";
import { Command, CommanderError, Option } from "commander";
import { readBackup, readPassphrase } from "../shared/coordinator-home/backup-file.ts";
import { generateKeys } from "../shared/coordinator-home/keys.ts";
import { exitStatusOf, KkError, toKkError } from "../shared/errors.ts";
import { createLogger } from "../shared/log.ts";
import { PRODUCT_VERSION } from "../shared/product.ts";
import { allowSlowConnections, stopYamlTracing } from "../shared/startup.ts";
import { parseHost } from "../shared/values/host.ts";
import { InvalidValue } from "../shared/values/invalid-value.ts";
import { serveEmbedded } from "./serve/embedded.ts";
import { readSettings } from "./serve/settings.ts";
import { adminContext, writeSetup } from "./serve/setup.ts";
import { serveStanding, writeProbeCertificate } from "./serve/standing.ts";

// Where memory is plentiful V8 lets the heap grow to four times what is in use, mostly with the garbage of past runs.
setFlagsFromString("--heap-growing-percent=50");
allowSlowConnections();
stopYamlTracing();

const logger = createLogger("kk-coordinator");
const stop = new AbortController();
for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => stop.abort());

const program = new Command("kk-coordinator")
  .description("Compiles plans, schedules their tasks and observes the nodes.")
  .version(PRODUCT_VERSION)
  .addHelpText("after", "\nExample:\n  kk-coordinator setup 10.0.0.1 --out setup")
  .exitOverride();

const configOption = (): Option =>
  new Option("--config <file>", "the replica's settings").default("/etc/kk-coordinator/coordinator.yaml");

program
  .command("serve")
  .description("Run one replica of a standing coordinator")
  .addOption(configOption())
  .addHelpText("after", "\nExample:\n  kk-coordinator serve --config coordinator.yaml")
  .action(({ config }: { config: string }) => serveStanding(config, logger, stop.signal));

program
  .command("setup")
  .description("Write the keys, settings and units of a standing coordinator, in a folder for each host")
  .argument("<host...>", "the address or name of each host")
  .requiredOption("--out <dir>", "a new folder")
  .option("--from-backup <file>", "keep the keys of this backup, so that its agents need no new certificates")
  .option("--passphrase-file <file>", "the backup's passphrase, if not $KKCTL_PASSPHRASE")
  .addHelpText("after", "\nExample:\n  kk-coordinator setup 10.0.0.1 10.0.0.2 10.0.0.3 --out setup")
  .action(async (hosts: string[], flags: { out: string; fromBackup?: string; passphraseFile?: string }) => {
    const { out, fromBackup, passphraseFile } = flags;
    const backup = fromBackup ? await readBackup(fromBackup, await readPassphrase(passphraseFile)) : undefined;
    await writeSetup(out, hosts.map(parseHost), backup?.keys ?? (await generateKeys()));
    process.stdout.write(
      `Copy each folder in ${out} to its host, and run install-coordinator.sh from it as root. Then:\n` +
        `  kkctl context add NAME ${out}/admin.json\n`,
    );
  });

program
  .command("admin")
  .description("Print new admin credentials, for when all others are lost or have expired")
  .argument("<name>", "whose they are")
  .addOption(configOption())
  .addHelpText("after", "\nExample:\n  kk-coordinator admin dana > dana.json")
  .action(async (name: string, { config }: { config: string }) => {
    const { ca, addresses } = await readSettings(config);
    process.stdout.write(await adminContext(ca, name, addresses));
  });

program
  .command("certificate")
  .description("Write a coordinator's certificate that lasts an hour, with which grpcurl can call agents")
  .option("--keys <file>", "the coordinator's keys", "/etc/kk-coordinator/keys.json")
  .requiredOption("--out <dir>", "where to write ca.pem, cert.pem and key.pem")
  .addHelpText("after", "\nExample:\n  kk-coordinator certificate --out probe")
  .action(({ keys, out }: { keys: string; out: string }) => writeProbeCertificate(keys, out));

program
  .command("embedded", { hidden: true })
  .description("what kkctl starts when it has no context")
  .requiredOption("--home <dir>")
  .requiredOption("--nats-server <path>")
  .requiredOption("--idle-seconds <seconds>", "", Number)
  .action((options: { home: string; natsServer: string; idleSeconds: number }) =>
    serveEmbedded({ ...options, logger, signal: stop.signal }),
  );

try {
  await program.parseAsync();
  process.exit(0);
} catch (caught) {
  if (caught instanceof CommanderError) process.exit(caught.exitCode === 0 ? 0 : 2);
  const refusal =
    caught instanceof InvalidValue && ({ code: "usage", message: caught.message, remedy: caught.remedy } as const);
  const { problems } = refusal ? new KkError(refusal) : toKkError(caught);
  for (const { code, message, remedy } of problems) {
    process.stderr.write(`error [${code}] ${message}\n  remedy: ${remedy}\n`);
  }
  // The kkctl that started this process shows the problems as its own.
  if (process.connected) await new Promise((sent) => process.send?.(problems, sent));
  process.exit(exitStatusOf(problems));
}
