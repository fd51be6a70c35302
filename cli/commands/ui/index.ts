import type { Command } from "commander";
import { between, contextOption, example } from "../../options.ts";
import type { UiFlags } from "../../ui/ui.ts";

export function registerUi(program: Command): void {
  program
    .command("ui")
    .description("Open a live, read-only dashboard of the fleet and its runs")
    .option("--port <port>", "listen on this port of 127.0.0.1; the default is any free one", between(0, 65535))
    .option("--no-open", "only print the link")
    .addOption(contextOption())
    .addHelpText("after", example("kkctl ui", "kkctl ui --port 8440 --no-open"))
    .action(async (flags: UiFlags) => (await import("../../ui/ui.ts")).ui(flags));
}
