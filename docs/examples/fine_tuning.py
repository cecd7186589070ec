"""Fine-tunes a causal language model on packed rows, with the loss on the answers only.

    python fine_tuning.py MODEL EXAMPLES OUT

MODEL is a model with its tokenizer, for `from_pretrained`. EXAMPLES is JSON Lines with the texts
"prompt" and "answer". The folder OUT gets the tokens, the checkpoints and the model. If it has a
checkpoint, the run goes on from there. For several GPUs, start this with torchrun.
"""

import argparse
import functools
import itertools
import json
import pathlib

import numpy as np
import transformers

import pager
from pager.transformers import Trainer, causal_lm


def write_tokens(path: pathlib.Path, examples: pathlib.Path, tokenizer) -> None:
    """Each example becomes a row of tokens, and a row of labels that are -100 over its prompt."""
    with examples.open(encoding="utf-8") as lines, pager.Writer(path) as writer:
        while some_lines := list(itertools.islice(lines, 10_000)):
            tokens, labels, offsets = [], [], [0]
            for example in map(json.loads, filter(str.strip, some_lines)):
                prompt = tokenizer.encode(example["prompt"], add_special_tokens=False)
                if tokenizer.bos_token_id is not None:
                    prompt.insert(0, tokenizer.bos_token_id)
                answer = tokenizer.encode(example["answer"], add_special_tokens=False)
                answer.append(tokenizer.eos_token_id)
                tokens += prompt + answer
                labels += [-100] * len(prompt) + answer
                offsets.append(len(tokens))
            fields = {"input_ids": np.int32(tokens), "labels": np.int32(labels)}
            writer.write({name: pager.Ragged(ids, offsets) for name, ids in fields.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune a language model on answers.")
    parser.add_argument("model")
    parser.add_argument("examples", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--length", type=int, default=2048, help="tokens in a packed row")
    parser.add_argument("--batch-size", type=int, default=4, help="packed rows for each GPU")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    arguments = parser.parse_args()
    settings = transformers.TrainingArguments(
        str(arguments.out),
        num_train_epochs=arguments.epochs,
        learning_rate=arguments.learning_rate,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to="none",
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    with settings.main_process_first(local=False):
        if not (arguments.out / "tokens/manifest.pager").exists():
            write_tokens(arguments.out / "tokens", arguments.examples, tokenizer)
    # Examples are split before they are packed. Best fit cuts none that fits in a row.
    parts = pager.open(arguments.out / "tokens").split([0.9, 0.1])
    train, held_out = (part.pack(arguments.length, mode="best_fit") for part in parts)

    options = {"batch_size": arguments.batch_size, "framework": "torch", "device": settings.device}
    trainer = Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(arguments.model),
        settings,
        data_collator=functools.partial(causal_lm, labels="labels"),
        train_dataset=pager.Loader(train, shuffle=True, **options),
        eval_dataset=pager.Loader(held_out, even_steps=False, **options),
        processing_class=tokenizer,
    )
    trainer.train(resume_from_checkpoint=any(arguments.out.glob("checkpoint-*")))
    trainer.save_model()
    loss = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"held-out loss {loss:.4f} for each token of an answer")
    trainer.end()


if __name__ == "__main__":
    main()
