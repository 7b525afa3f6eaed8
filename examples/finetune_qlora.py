"""Fine-tunes a Llama with Trainer, 4-bit QLoRA, FlashAttention 2, Liger's kernels and a paged 8-bit
optimizer. The documents have several lengths, and each counts up from a random token."""

import argparse
import random

import peft
import torch
import transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="NousResearch/Meta-Llama-3-8B", help="a name or a folder")
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--length", type=int, default=1024, help="of the longest document")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--learning-rate", type=float, default=2e-4)
options = parser.parse_args()
transformers.set_seed(0)

model = transformers.AutoModelForCausalLM.from_pretrained(
    options.model,
    quantization_config=transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    ),
    attn_implementation="flash_attention_2",
    dtype=torch.bfloat16,
    device_map={"": 0},
)
adapters = peft.LoraConfig(r=32, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
model = peft.get_peft_model(model, adapters)


def make_document(vocabulary):
    first, length = (
        random.randrange(vocabulary),
        random.randint(options.length // 2, options.length),
    )
    return {"input_ids": [(first + step) % vocabulary for step in range(length)]}


settings = transformers.TrainingArguments(
    "llama-qlora",
    per_device_train_batch_size=options.batch_size,
    max_steps=options.steps,
    learning_rate=options.learning_rate,
    optim="paged_adamw_8bit",
    use_liger_kernel=True,
    gradient_checkpointing=True,
    bf16=True,
    logging_steps=1,
)
trainer = transformers.Trainer(
    model,
    settings,
    train_dataset=[make_document(model.config.vocab_size) for _ in range(256)],
    data_collator=transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True),
)
trainer.train()
first, *_, last = (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)
print(f"first loss {first:.3f}, last loss {last:.3f}")
print(f"peak device memory {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB")
