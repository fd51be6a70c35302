import { Command, CommanderError } from "commander";
import { problem, systemCode, toKkError } from "../shared/errors.ts";
import { PRODUCT_VERSION } from "../shared/product.ts";
import { allowSlowConnections, stopYamlTracing } from "../shared/startup.ts";
import { commands } from "./commands/index.ts";
import { example } from "./options.ts";
import { printJson } from "./output/format.ts";
import { problemsJson, report } from "./output/problems.ts";

allowSlowConnections();
stopYamlTracing();

const program = new Command("kkctl")
  .description("Installs Kubernetes and keeps a fleet of hosts as one plan describes.")
  .version(PRODUCT_VERSION)
  .addHelpText("after", example("kkctl init > plan.yaml", "kkctl apply plan.yaml"))
  .enablePositionalOptions()
  .showHelpAfterError("Add --help to see how the command is used.")
  .exitOverride();
for (const register of commands) register(program);

// A reader such as `head` may close the pipe early. The command goes on, so that its exit status is true.
process.stderr.on("error", () => {});
process.stdout.on("error", (error) => {
  if (systemCode(error) !== "EPIPE") fail(error, "text");
});

// The output format is read from the raw arguments, since the failure to report may be that they do not parse. Those
// after `--` are another program's.
const [ownArguments = ""] = ` ${process.argv.slice(2).join(" ")}`.split(" -- ");
const output = / (-o ?|--output[ =])json( |$)/.test(ownArguments) ? "json" : "text";

function fail(caught: unknown, format: typeof output): void {
  report({ output: format }, { problems: toKkError(caught).problems });
}

process.on("uncaughtException", (caught) => {
  fail(caught, output);
  process.exit();
});

program.parseAsync().catch((caught: unknown) => {
  if (!(caught instanceof CommanderError)) {
    fail(caught, output);
  } else if (caught.exitCode !== 0) {
    process.exitCode = 2;
    const usage = problem({ code: "usage", message: caught.message.replace(/^error: /, ""), remedy: "Add --help." });
    if (output === "json") printJson({ ok: false, problems: problemsJson([usage]) });
  }
});
