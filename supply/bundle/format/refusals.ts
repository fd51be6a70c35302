import { KkError } from "../../../shared/errors.ts";

export function damaged(file: string, why: string): KkError {
  return new KkError({
    code: "bundle-invalid",
    message: `${file} is damaged or was altered: ${why}`,
    remedy: "Copy it again, or export it again.",
  });
}

export function notABundle(file: string): KkError {
  return new KkError({
    code: "bundle-invalid",
    message: `${file} is not a kkctl bundle, nor a KubeKey artifact`,
    remedy:
      "Give a file that `kkctl bundle export` wrote, not compressed and not packed again, or one that `kk artifact export` wrote.",
  });
}
