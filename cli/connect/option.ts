import { Option } from "commander";

/** Apart from the client, so that declaring a command does not load gRPC. */
export function contextOption(): Option {
  return new Option("--context <name>", "the coordinator to use, if not the current one").env("KKCTL_CONTEXT");
}
