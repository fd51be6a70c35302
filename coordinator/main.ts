import { Command, CommanderError } from "commander";
import { exitStatusOf, toKkError } from "../shared/errors.ts";
import { createLogger } from "../shared/log.ts";
import { PRODUCT_VERSION } from "../shared/product.ts";
import { serveEmbedded } from "./embedded/serve.ts";

const logger = createLogger("kk-coordinator");
const stop = new AbortController();
for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => stop.abort());

const program = new Command("kk-coordinator")
  .description("Compiles plans, schedules their tasks and observes the nodes.")
  .version(PRODUCT_VERSION)
  .exitOverride();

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
  const { problems } = toKkError(caught);
  for (const { code, message, remedy } of problems) logger.fatal({ code, remedy }, message);
  // The kkctl that started this process shows the problems as its own.
  if (process.connected) await new Promise((sent) => process.send?.(problems, sent));
  process.exit(exitStatusOf(problems));
}
