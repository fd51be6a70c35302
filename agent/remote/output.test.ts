import fc from "fast-check";
import { expect, test } from "vitest";
import { OutputTail, textOf } from "./output.ts";

test("the tail is the most whole lines that fit, however the output comes in", () => {
  const chunks = fc.array(fc.string({ unit: fc.constantFrom("a", "b", "\n") }), { maxLength: 20 });
  const property = fc.property(chunks, fc.integer({ min: 1, max: 30 }), (pieces, most) => {
    const tail = new OutputTail(most);
    for (const piece of pieces) tail.add(Buffer.from(piece));
    const lines = pieces.join("").split(/(?<=\n)/);
    while (lines.join("").length > most) lines.shift();
    const text = lines.join("");
    expect(tail.result((same) => same)).toMatchObject({
      text,
      omittedBytes: BigInt(pieces.join("").length - text.length),
    });
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("bytes that are not UTF-8 are spelt out, and the text around them stays", () => {
  const [cutShort, surrogate] = [Buffer.of(0xe2, 0x82), Buffer.of(0xed, 0xa0, 0x80)];
  const bytes = Buffer.concat([Buffer.from("é€"), cutShort, Buffer.from("x😀"), surrogate]);
  expect(textOf(bytes)).toBe("é€\\xe2\\x82x😀\\xed\\xa0\\x80");
});
