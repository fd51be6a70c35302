// Requests to the kernel, for what a node may have no program for. Both architectures are little-endian.
import { KkError } from "../../shared/errors.ts";
import type { ReadContext } from "../host/host.ts";

const PROTOCOLS = { netfilter: 12, generic: 16 } as const;
const FLAGS = { request: 0x1, acknowledge: 0x4, dump: 0x300 } as const;
const HEADER_BYTES = 16;
/** The messages that end an answer, with a negative errno or 0. */
const ENDINGS = [2, 3];
/** The flags in an attribute's type. */
export const NESTED = 0x8000;
export const BIG_ENDIAN = 0x4000;

// Node.js cannot open a netlink socket, so a relay sends each line of hexadecimal and prints the answers. The kernel
// answers within the calls themselves, so the relay never waits. apt brings Perl, and dnf and yum bring Python.
const PERL = `socket(S, 16, 3, shift) or die "$!\\n";
while (<STDIN>) {
  chomp;
  send(S, pack("H*", $_), 0) or die "$!\\n";
  print unpack("H*", $answer) while defined recv(S, $answer, 65536, 64);
}`;
const PYTHON = `import binascii, select, socket, sys
s = socket.socket(16, 3, int(sys.argv[1]))
for line in sys.stdin:
  s.send(binascii.unhexlify(line.strip()))
  while select.select([s], [], [], 0)[0]:
    sys.stdout.write(binascii.hexlify(s.recv(65536)).decode())`;
const RELAYS = [
  ["perl", "-e", PERL],
  ["python3", "-I", "-c", PYTHON],
  ["/usr/libexec/platform-python", "-Es", "-c", PYTHON],
];
const NOT_FOUND = 127;

/** A message to the kernel. `command` begins the four bytes that both protocols put before the attributes. */
export interface Request {
  readonly type: number;
  readonly command?: number;
  readonly attributes: readonly Buffer[];
  readonly dump?: boolean;
}

/** Sends the requests in order, and gives the attributes of each answer. If the kernel refused any, it then throws. */
export async function askKernel(
  protocol: keyof typeof PROTOCOLS,
  requests: readonly Request[],
  { host, signal }: ReadContext,
): Promise<Buffer[]> {
  if (requests.length === 0) return [];
  const input = requests.map((request) => `${encode(request).toString("hex")}\n`).join("");
  for (const relay of RELAYS) {
    const { exitCode, stdout, stderr } = await host.tryRun([...relay, `${PROTOCOLS[protocol]}`], { input, signal });
    if (exitCode === 0) return answersIn(Buffer.from(stdout, "hex"));
    if (exitCode !== NOT_FOUND) throw failure(`${relay[0]} could not ask the kernel: ${stderr.trim()}`);
  }
  throw failure("the node has neither perl nor python3 to ask the kernel with");
}

/** Encodes an attribute, which may hold others. */
export function attribute(type: number, ...parts: Buffer[]): Buffer {
  const value = Buffer.concat(parts);
  return Buffer.concat([uint16(4 + value.length), uint16(type), value], aligned(4 + value.length));
}

/** Gives the values at a path of nested attributes. */
export function valuesAt(attributes: Buffer, [wanted, ...below]: readonly number[]): Buffer[] {
  if (wanted === undefined) return [attributes];
  return split(attributes, 2)
    .filter((found) => (found.readUInt16LE(2) & ~(NESTED | BIG_ENDIAN)) === wanted)
    .flatMap((found) => valuesAt(found.subarray(4), below));
}

export function uint16(value: number): Buffer {
  return Buffer.of(value & 0xff, value >> 8);
}

function encode({ type, command = 0, attributes, dump }: Request): Buffer {
  const message = Buffer.concat([Buffer.alloc(HEADER_BYTES), Buffer.of(command, 0, 0, 0), ...attributes]);
  message.writeUInt32LE(message.length);
  message.writeUInt16LE(type, 4);
  message.writeUInt16LE(FLAGS.request | (dump ? FLAGS.dump : FLAGS.acknowledge), 6);
  return message;
}

function answersIn(output: Buffer): Buffer[] {
  return split(output, 4).flatMap((message) => {
    if (!ENDINGS.includes(message.readUInt16LE(4))) return [message.subarray(HEADER_BYTES + 4)];
    const errno = -message.readInt32LE(HEADER_BYTES);
    if (errno === 0) return [];
    throw failure(`the kernel answered with error ${errno}`);
  });
}

/** Splits messages or attributes, each of which begins with its own length. */
function split(bytes: Buffer, lengthBytes: number): Buffer[] {
  const parts: Buffer[] = [];
  for (let at = 0; at < bytes.length; ) {
    const length = bytes.readUIntLE(at, lengthBytes);
    if (length < 4 || at + length > bytes.length) throw failure("the kernel's answer is cut short");
    parts.push(bytes.subarray(at, at + length));
    at += aligned(length);
  }
  return parts;
}

function aligned(length: number): number {
  return Math.ceil(length / 4) * 4;
}

function failure(message: string): KkError {
  return new KkError({ code: "command-failed", message, remedy: "See `dmesg`, and check that the node has perl." });
}
