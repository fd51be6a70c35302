export const ARCHES = ["amd64", "arm64"] as const;
export type Arch = (typeof ARCHES)[number];

const ALIASES: Partial<Record<string, Arch>> = {
  amd64: "amd64",
  x64: "amd64",
  x86_64: "amd64",
  arm64: "arm64",
  aarch64: "arm64",
};

/** The architecture that the kernel, Node.js or Go calls by this name, or undefined if kkctl does not support it. */
export function archOf(name: string): Arch | undefined {
  return ALIASES[name];
}
