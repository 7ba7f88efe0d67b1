// See fork_worker.rs. rbx is the request, r12 is `fork`, and r9 is the next call.
    push rbx
    push r12
    sub rsp, 8
    mov rbx, rdi
    mov r12, rsi
    mov edi, {vfork}
    xor esi, esi
    mov eax, {clone}
    syscall
    test rax, rax
    jnz .Lreturn

    mov r9, [rbx + {join}]
    call .Lrun
    cmp qword ptr [rbx + {result}], 0
    jne .Lexit
    call r12
    cdqe
    mov [rbx + {pid}], rax
    test rax, rax
    jnz .Lexit

    mov r9, [rbx + {confine}]
    call .Lrun
    xor eax, eax
.Lreturn:
    add rsp, 8
    pop r12
    pop rbx
    ret

.Lexit:
    xor edi, edi
    mov eax, {exit}
    syscall
    ud2

.Lrun:
    mov rax, [r9]
    test rax, rax
    js .Ldone
    mov rdi, [r9 + 8]
    mov rsi, [r9 + 16]
    mov rdx, [r9 + 24]
    mov r10, [r9 + 32]
    mov r8, [r9 + 40]
    syscall
    mov rdx, [r9 + 48]
    add r9, 56
    test rax, rax
    jns .Lrun
    test rdx, rdx
    js .Lrun
    mov [rbx + {result}], rax
    mov [rbx + {step}], rdx
.Ldone:
    ret
